#pragma once

#include <random>

#include "graph/model_graph.h"
#include "ops/sequences.h"

namespace cntk::test {

/// Makes a small model, with seeded weights.
class Builder {
 public:
  explicit Builder(DType real_type = DType::f32) : dtype(real_type) {}

  /// Scaled so that a product over `fan_in` inputs stays near 1.
  Value weights(Extents extents, int64_t fan_in = 1);
  Value matrix(int64_t inputs, int64_t outputs) { return weights({inputs, outputs}, inputs); }
  Value positive(Extents extents);
  /// The same numbers, from an input, so that nothing can fold or pack them ahead.
  Value computed(const Value& known);

  Value batch(const Shape& sample);
  /// All sequence inputs share one axis.
  Sequences sequences(const Shape& sample, bool sparse = false);

  ModelGraph finish(const Values& outputs);

  DType dtype;

 private:
  ModelGraph model_;
  std::mt19937 random_{1};  // NOLINT(cert-msc*,bugprone-random-generator-seed): the same every time
  int offsets_ = -1;
};

/// Seeded inputs for a model, in the order of its graph's. Free sizes get `free_size`.
struct Feeds {
  Feeds(const ModelGraph& model, const Ints& lengths, int64_t free_size = 9);

  Sizes sizes;
  std::vector<Tensor> tensors;
};

}  // namespace cntk::test
