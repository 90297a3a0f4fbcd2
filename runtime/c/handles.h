#pragma once

#include "api/model.h"
#include "c/boundary.h"

namespace cntk {

/// A port, with the memory that its public form points to. Moving it keeps that in place.
class PublicPort {
 public:
  explicit PublicPort(const Port& port);
  const cntk_port* get() const { return &parts_->published; }

 private:
  struct Parts {
    std::string name, uid;
    Ints shape;
    cntk_port published;
  };
  std::unique_ptr<Parts> parts_;
};

/// The caller's log, which may be absent.
struct CallersLog {
  cntk_log_callback callback = nullptr;
  void* context = nullptr;

  void operator()(cntk_log_level level, const std::string& message) const {
    if (callback != nullptr) callback(context, level, message.c_str());
  }
};

struct LoadOptions;
using ModelMaker = std::function<std::shared_ptr<const Model>(std::unique_ptr<Device>, const LoadOptions&)>;

/// Reads the caller's options, and gives a handle to what `make` returns. `source` names the file in messages.
cntk_model* new_model(const std::string& source, const cntk_model_options* given, const ModelMaker& make);

}  // namespace cntk

struct cntk_model {  // NOLINT(readability-identifier-naming): the C header's name
  std::shared_ptr<const cntk::Model> model;
  std::string device;
  cntk::CallersLog log;
  std::vector<cntk::PublicPort> inputs, outputs;
  mutable std::mutex mutex;
  mutable std::vector<cntk::PublicPort>
      optional_inputs;  ///< once they are asked for, since a plan has to be read for them
};
