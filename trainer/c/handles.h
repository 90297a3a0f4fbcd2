#pragma once

#include <map>

#include "c/boundary.h"
#include "cntk/train.h"
#include "functions/computation.h"
#include "training/minibatch_source.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the C header's
struct cntk_variable {
  explicit cntk_variable(cntk::functions::VariablePtr held);
  cntk_variable(const cntk_variable&) = delete;
  cntk_variable& operator=(const cntk_variable&) = delete;

  cntk::functions::VariablePtr variable;
  cntk::Ints shape;
  cntk_port port{};
  std::map<std::string, cntk::functions::Computation> computations;  // by device
  cntk::functions::Batch value;
};

struct cntk_minibatch {
  /// Fails if there is none.
  const cntk::functions::Batch& data_for(const cntk::functions::Variable& input) const;

  std::map<std::string, cntk::functions::Batch> data;
};

struct cntk_reader {
  std::shared_ptr<cntk::functions::MinibatchSource> source;
  cntk_log_callback log;
  void* log_context;
};
// NOLINTEND(readability-identifier-naming)

namespace cntk::functions {

VariableList variables_of(const cntk_variable* const* handles, size_t count, std::string_view name);

/// Checks and copies a caller's data. Integers become float32, unless they are to be kept.
Batch batch_of(const cntk_tensor* data, bool keeps_integers = false);

inline std::string device_or_cpu(const char* device) { return device == nullptr ? "cpu" : device; }

}  // namespace cntk::functions
