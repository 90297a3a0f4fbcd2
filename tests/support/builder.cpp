#include "support/builder.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"

namespace cntk::test {
namespace {

/// Multiples of 1/64, so that half precision holds them exactly, and comparisons come out alike everywhere.
Tensor random_tensor(DType dtype, Extents extents, double scale, std::mt19937& random, bool sparse = false) {
  const Tensor tensor(DType::f64, std::move(extents));
  for (double& value : std::span(tensor.data<double>(), tensor.size())) {
    value = sparse && random() % 16 != 0 ? 0 : (static_cast<double>(random() % 255) - 127) / 64 * scale;
  }
  return tensor.converted(dtype);
}

Dim batch_size() { return Dim::symbol(std::string(kBatch)); }

}  // namespace

Value Builder::weights(Extents extents, int64_t fan_in) {
  return constant(random_tensor(dtype, std::move(extents), 0.8 / std::sqrt(fan_in), random_));
}

Value Builder::positive(Extents extents) { return call(Fn::abs, {weights(std::move(extents))}) + 0.5; }

Value Builder::computed(const Value& known) { return known + reshape(slice(batch({}), 0, 0, 1), {}) * 0; }

Value Builder::batch(const Shape& sample) {
  Value x = input({dtype, Shape{batch_size()} + sample});
  const std::string name = format("x{}", model_.inputs.size());
  model_.inputs.push_back({name, name, Layout::batch, x.type(), model_.add_input(x)});
  return x;
}

Sequences Builder::sequences(const Shape& sample, bool sparse) {
  if (offsets_ < 0) offsets_ = model_.add_input(host_input({DType::i64, {batch_size() + 1}}));
  const Value x = input({dtype, Shape{Dim::symbol("frames")} + sample});
  const std::string name = format("x{}", model_.inputs.size());
  model_.inputs.push_back({name, name, Layout::sequence, x.type(), model_.add_input(x), offsets_, sparse});
  return {x, {model_.graph.inputs[offsets_], x.dim(0)}};
}

ModelGraph Builder::finish(const Values& outputs) {
  for (const Value& output : outputs) {
    const std::string name = format("y{}", model_.outputs.size());
    label_new_nodes({output}, name);
    model_.outputs.push_back({name, name, Layout::tensor, output.type(), model_.add_output(output)});
  }
  return model_;
}

Feeds::Feeds(const ModelGraph& model, const Ints& lengths, int64_t free_size) : tensors(model.graph.inputs.size()) {
  Ints offsets{0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
  sizes.set(kBatch, std::ssize(lengths));
  sizes.set("frames", offsets.back());
  std::mt19937 random(offsets.back());
  for (const Port& port : model.inputs) {
    for (const Dim& dim : port.type.shape) {
      if (dim.is_symbol() && !sizes.has(dim.to_string())) sizes.set(dim.to_string(), free_size);
    }
    tensors[port.position] = random_tensor(port.type.dtype, evaluate(port.type.shape, sizes), 1, random, port.sparse);
    if (port.offsets >= 0) tensors[port.offsets] = Tensor::of(offsets);
  }
}

}  // namespace cntk::test
