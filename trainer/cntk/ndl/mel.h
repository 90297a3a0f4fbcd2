#pragma once

#include "builder/builder.h"
#include "ndl/syntax.h"

namespace cntk::ndl {

/// Where an edit's results go. Nothing is written before the statement that asks for it.
struct EditOutputs {
  std::function<void(const Network& network, const std::string& path)> save;
  std::function<void(const std::string& text, const std::string& path)> dump;
  std::function<void(const std::string& warning)> warn;
};

/// A script in the model editing language, with its files read.
class EditScript {
 public:
  /// The command's editPath, and its ndlMacros.
  explicit EditScript(const Config& command);
  /// Throws MissingModel if it loads a model that does not exist.
  void run(DType dtype, uint64_t seed, const EditOutputs& outputs) const;

 private:
  Config command_;
  Script macros_;
  Script script_;
};

}  // namespace cntk::ndl
