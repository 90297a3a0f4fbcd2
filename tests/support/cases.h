#pragma once

// The one table of cases. Every kernel, on every device and in every precision, and every pass is checked against the
// reference interpreter on these.

#include <functional>
#include <ostream>

#include "support/builder.h"

namespace cntk::test {

struct Case {
  std::string name;
  std::function<Values(Builder&)> build;
  /// It rounds to coarse steps, so half precision would move some results by a whole step.
  bool is_quantized = false;
  /// Some results are NaN or infinite, which in float16 is an error.
  bool is_spoilt = false;

  ModelGraph model(DType dtype = DType::f32) const {
    Builder builder(dtype);
    return builder.finish(build(builder));
  }
};

inline std::ostream& operator<<(std::ostream& stream, const Case& entry) { return stream << entry.name; }

void add_arithmetic_cases(std::vector<Case>& cases);
void add_layer_cases(std::vector<Case>& cases);
void add_sequence_cases(std::vector<Case>& cases);
void add_transformer_cases(std::vector<Case>& cases);
void add_training_cases(std::vector<Case>& cases);
void add_indexing_cases(std::vector<Case>& cases);
void add_mask_cases(std::vector<Case>& cases);
void add_declined_cases(std::vector<Case>& cases);
void add_non_finite_cases(std::vector<Case>& cases);

inline const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    add_arithmetic_cases(all);
    add_layer_cases(all);
    add_sequence_cases(all);
    add_transformer_cases(all);
    add_training_cases(all);
    add_indexing_cases(all);
    add_mask_cases(all);
    add_declined_cases(all);
    add_non_finite_cases(all);
    return all;
  }();
  return cases;
}

inline const Case& case_called(std::string_view name) {
  for (const Case& entry : all_cases()) {
    if (entry.name == name) return entry;
  }
  throw std::out_of_range("no such case");
}

}  // namespace cntk::test
