#pragma once

#include "builder/builder.h"
#include "ndl/syntax.h"

namespace cntk::ndl {

/// The macros in the files that the key ndlMacros lists, if there is such a key.
Script read_macros(const Config& section);

/// What a file runs: the sections that its `load` and `run` name, or else all of it.
Script statements_to_run(const Script& file);

/// An NDLNetworkBuilder, with its files read.
class Description {
 public:
  explicit Description(const Config& section);
  /// The same reading, but only if the file is there: a run that goes on from a model needs none.
  static void read_keys(const Config& section);
  /// Gives the roots.
  std::vector<int> build(NetworkBuilder& builder, std::vector<std::string>& warnings) const;

 private:
  Script macros_;
  Script script_;
};

}  // namespace cntk::ndl
