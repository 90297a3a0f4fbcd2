#pragma once

#include "api/model.h"

namespace cntk {

/// What one sequence of a streaming model remembers.
class State {
 public:
  explicit State(std::shared_ptr<const Model> model);

  void reset();
  /// Format 1, little-endian: "CNTKSTATE", a version byte, a byte that is 1 once the sequence has begun, and then for
  /// each part an int64 count and as many float64.
  std::string save() const;
  /// Changes nothing if it fails.
  void restore(std::string_view bytes);

  const Model& model() const { return *model_; }

  bool has_begun = false;
  /// One for each of the model's carried states.
  std::vector<std::vector<double>> parts;

 private:
  std::shared_ptr<const Model> model_;
};

}  // namespace cntk
