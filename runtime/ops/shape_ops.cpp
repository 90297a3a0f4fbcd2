#include "ops/shape_ops.h"

#include <algorithm>
#include <numeric>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/offsets.h"
#include "ops/portable/indexing.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

Ints identity_permutation(size_t rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

std::vector<StridedMap> copy_from(const Call& call, const View& source) {
  return {StridedMap(Expression::copy(source.dtype), call.out[0], {source}, {output_view(call, 0)})};
}

View whole_input(const Call& call, int input) {
  return {input, call.input_type(input), 0, row_major_strides(call.in[input])};
}

Types infer_reshape(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  const Shape& shape = attributes.shape("shape");
  if (!may_equal(product(shape), product(inputs[0].shape))) {
    fail("{} can't be reshaped to {}", to_string(inputs[0].shape), to_string(shape));
  }
  return {{inputs[0].dtype, shape}};
}

std::vector<StridedMap> map_reshape(const Call& call) {
  if (element_count(call.in[0]) != element_count(call.out[0])) {
    fail("{} can't be reshaped to {}", to_string(call.in[0]), to_string(call.out[0]));
  }
  return copy_from(call, {0, call.input_type(0), 0, row_major_strides(call.out[0])});
}

Types infer_transpose(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  const Ints& permutation = attributes.ints("perm");
  if (!std::ranges::is_permutation(permutation, identity_permutation(inputs[0].shape.size()))) {
    fail("{} is not an order of the axes of {}", to_string(permutation), to_string(inputs[0].shape));
  }
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(inputs[0].shape[axis]);
  return {{computed_as(inputs[0].dtype), shape}};
}

std::vector<StridedMap> map_transpose(const Call& call) {
  View source = whole_input(call, 0);
  const Ints strides = source.strides;
  std::ranges::transform(call.attributes().ints("perm"), source.strides.begin(),
                         [&](int64_t axis) { return strides[axis]; });
  return copy_from(call, source);
}

void check_slice(int64_t start, int64_t count, int64_t step, int64_t extent) {
  const int64_t last = (Dim(start) + (Dim(count) - 1) * step).constant();
  if (count > 0 && (std::min(start, last) < 0 || std::max(start, last) >= extent)) {
    fail("positions {} to {} do not fit in an axis of {}", start, last, extent);
  }
}

Types infer_slice(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  Shape shape = inputs[0].shape;
  const Shape& range = attributes.shape("range");
  Dim& extent = shape[normalized_axis(attributes.integer("axis"), shape.size())];
  if (is_static(range) && extent.is_constant()) {
    check_slice(range[0].constant(), range[1].constant(), attributes.integer("step"), extent.constant());
  }
  extent = range[1];
  return {{computed_as(inputs[0].dtype), shape}};
}

std::vector<StridedMap> map_slice(const Call& call) {
  const int64_t axis = call.attributes().integer("axis");
  const int64_t step = call.attributes().integer("step");
  const int64_t start = call.attributes().shape("range")[0].evaluate(call.sizes);
  check_slice(start, call.out[0][axis], step, call.in[0][axis]);
  View source = whole_input(call, 0);
  // Where they don't matter, the start and step may be any numbers.
  if (call.out[0][axis] > 0) source.offset = start * source.strides[axis];
  if (call.out[0][axis] > 1) source.strides[axis] *= step;
  return copy_from(call, source);
}

Types infer_concat(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1, SIZE_MAX);
  Shape shape = inputs[0].shape;
  const int axis = normalized_axis(attributes.integer("axis"), shape.size());
  Dim total = 0;
  for (const Type& input : inputs) {
    expect_rank(input, shape.size(), "each part");
    shape[axis] = input.shape[axis];
    expect_shape(input, shape, "a part");
    total = total + input.shape[axis];
  }
  shape[axis] = total;
  return {{common_type(inputs), shape}};
}

std::vector<StridedMap> map_concat(const Call& call) {
  const int64_t axis = call.attributes().integer("axis");
  std::vector<StridedMap> maps;
  View target = output_view(call, 0);
  for (int i = 0; i < std::ssize(call.in); ++i) {
    maps.push_back(StridedMap(Expression::copy(target.dtype), call.in[i], {whole_input(call, i)}, {target}));
    target.offset += call.in[i][axis] * target.strides[axis];
  }
  return maps;
}

Types infer_gather(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_indices(inputs[1], "the indices");
  const Shape& data = inputs[0].shape;
  const int axis = normalized_axis(attributes.integer("axis"), data.size());
  return {{computed_as(inputs[0].dtype), axes_of(data, 0, axis) + inputs[1].shape + axes_of(data, axis + 1)}};
}

PortableKernel portable_gather(const Call& call) {
  const AxisSplit data(call.in[0], call.attributes().integer("axis"));
  const portable::Gather kernel{call.attributes().real("fill"), data.extent, element_count(call.in[1]), data.inner};
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, int64_t, T>("Gather", kernel, element_count(call.out[0]), 16);
  });
}

/// Host only, because it throws. A device reports bad indices in its own way.
struct CheckIndex {
  int64_t extent;
  bool wrap;

  void operator()(int64_t i, const int64_t* indices, int64_t* out) const {
    out[i] = indices[i] < 0 && wrap ? indices[i] + extent : indices[i];
    if (out[i] < 0 || out[i] >= extent) reject_index(indices[i], extent);
  }
};

PortableKernel portable_check_index(const Call& call) {
  const CheckIndex kernel{call.attributes().shape("extent")[0].evaluate(call.sizes), call.attributes().flag("wrap")};
  return make_portable<int64_t, int64_t>("CheckIndex", kernel, element_count(call.in[0]), 1);
}

Types infer_pad_index(const Attributes& attributes, const Types& /*inputs*/) {
  const Ints& amounts = attributes.ints("amounts");
  return {{DType::i64, {attributes.shape("extent").at(0) + amounts.at(0) + amounts.at(1)}}};
}

void run_pad_index(const Call& call, const Buffers& buffers) {
  const int64_t extent = call.attributes().shape("extent")[0].evaluate(call.sizes);
  const int64_t before = call.attributes().ints("amounts")[0];
  const std::string& mode = call.attributes().text("mode");
  const int64_t repeats_edge = mode == "symmetric" ? 1 : 0;
  const int64_t period = std::max<int64_t>(2 * (extent - 1 + repeats_edge), 1);
  for (int64_t i = 0; i < call.out[0][0]; ++i) {
    int64_t source = i - before;
    if (mode == "edge") {
      source = std::max<int64_t>(std::min(source, extent - 1), 0);
    } else if (mode != "constant") {
      source = (source % period + period) % period;
      if (source >= extent) source = period - repeats_edge - source;
    }
    buffers.out<int64_t>()[i] = source;
  }
}

Types infer_one_hot(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_indices(inputs[0], "the indices");
  return {{attributes.dtype("dtype"), inputs[0].shape + Shape{attributes.integer("depth")}}};
}

Values decompose_one_hot(const Node& node) {
  const Value matches = call(Fn::equal, {unsqueeze(node.input(0), -1), iota(node.attributes().integer("depth"))});
  return {cast(matches, node.attributes().dtype("dtype"))};
}

int64_t measure_range(const Node& /*node*/, const Sizes& /*sizes*/, const Buffers& buffers) {
  return std::max<int64_t>(*buffers.in<int64_t>(0), 0);
}

void run_range(const Call& call, const Buffers& buffers) {
  std::iota(buffers.out<int64_t>(), buffers.out<int64_t>() + call.out[0][0], 0);
}

}  // namespace

const Operation op::range_to{.name = "RangeTo",
                             .summary = "Counts up to a number that is computed",
                             .attributes = "shape measured",
                             .infer = infer_index<1>,
                             .host = run_range,
                             .measure = measure_range};

const Operation op::reshape{.name = "Reshape",
                            .summary = "The same elements in another shape; no copy is made",
                            .attributes = "shape",
                            .infer = infer_reshape,
                            .maps = map_reshape};

const Operation op::transpose{.name = "Transpose",
                              .summary = "Reorders axes",
                              .attributes = "perm",
                              .infer = infer_transpose,
                              .maps = map_transpose};

const Operation op::slice{.name = "Slice",
                          .summary = "Evenly spaced positions of one axis",
                          .attributes = "axis range step",
                          .infer = infer_slice,
                          .maps = map_slice};

const Operation op::concat{.name = "Concat",
                           .summary = "Joins tensors along an axis",
                           .attributes = "axis",
                           .infer = infer_concat,
                           .maps = map_concat};

const Operation op::gather{.name = "Gather",
                           .summary = "Picks positions of an axis; an index out of range gives a fill value",
                           .attributes = "axis fill",
                           .infer = infer_gather,
                           .portable = portable_gather};

const Operation op::check_index{.name = "CheckIndex",
                                .summary = "Fails the run if an index is out of range",
                                .attributes = "extent wrap",
                                .infer = [](const Attributes&, const Types& inputs) { return Types{inputs.at(0)}; },
                                .portable = portable_check_index};

const Operation op::pad_index{.name = "PadIndex",
                              .summary = "The source of each position of a padded axis",
                              .attributes = "extent amounts mode",
                              .infer = infer_pad_index,
                              .host = run_pad_index};

const Operation op::one_hot{.name = "OneHot",
                            .summary = "Indices as one-hot vectors",
                            .attributes = "depth dtype",
                            .infer = infer_one_hot,
                            .decompose = decompose_one_hot};

Value reshape(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.is(op::reshape)) return reshape(x.operand(0), shape);
  if (const Tensor* tensor = constant_of(x); tensor != nullptr && is_static(shape)) {
    return constant(tensor->reshaped(evaluate(shape, {})));
  }
  return apply(op::reshape, {x}, {{"shape", shape}});
}

Value unsqueeze(const Value& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalized_axis(axis, shape.size() + 1), 1);
  return reshape(x, shape);
}

Value squeeze(const Value& x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalized_axis(axis, shape.size()));
  return reshape(x, shape);
}

Value flatten_from(const Value& x, int axis) {
  return reshape(x, axes_of(x.shape(), 0, axis) + Shape{product(axes_of(x.shape(), axis))});
}

Value transpose(const Value& x, const Ints& permutation) {
  if (permutation == identity_permutation(x.rank())) return x;
  return apply(op::transpose, {x}, {{"perm", permutation}});
}

Value move_axis(const Value& x, int from, int to) {
  Ints permutation = identity_permutation(x.rank());
  from = normalized_axis(from, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + normalized_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Value slice(const Value& x, int axis, const Dim& start, const Dim& count, int64_t step) {
  axis = normalized_axis(axis, x.rank());
  if (start == 0 && step == 1 && count == x.dim(axis)) return x;
  return apply(op::slice, {x}, {{"axis", axis}, {"range", Shape{start, count}}, {"step", step}});
}

Value concat(Values parts, int axis) {
  if (parts.empty()) fail("there is nothing to join");
  if (parts.size() == 1) return parts[0];
  axis = normalized_axis(axis, parts[0].rank());
  return apply(op::concat, std::move(parts), {{"axis", axis}});
}

Value gather(const Value& data, const Value& indices, int axis, double fill) {
  return apply(op::gather, {data, indices}, {{"axis", normalized_axis(axis, data.rank())}, {"fill", fill}});
}

Value checked_index(const Value& indices, const Dim& extent, bool wrap) {
  return apply(op::check_index, {cast(indices, DType::i64)}, {{"extent", Shape{extent}}, {"wrap", wrap}});
}

void reject_index(int64_t index, int64_t extent) {
  fail("the index {} is out of range: there are {} rows, numbered 0 to {}", index, extent, extent - 1);
}

Value pad(const Value& x, int axis, int64_t before, int64_t after, const std::string& mode, double fill) {
  if (before == 0 && after == 0) return x;
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "symmetric") {
    refuse("the padding mode '{}' is not supported", mode);
  }
  const Attributes attributes{{"extent", Shape{x.dim(axis)}}, {"amounts", Ints{before, after}}, {"mode", mode}};
  return gather(x, apply(op::pad_index, {}, attributes), axis, fill);
}

Value one_hot(const Value& indices, int64_t depth, DType dtype) {
  return apply(op::one_hot, {indices}, {{"depth", depth}, {"dtype", dtype}});
}

Value range_to(const Value& count, const std::string& symbol) {
  return apply(op::range_to, {reshape(cast(count, DType::i64), {})},
               {{"shape", Shape{Dim::symbol(symbol)}}, {"measured", symbol}});
}

Value iota(const Dim& count) {
  return apply(op::pad_index, {}, {{"extent", Shape{count}}, {"amounts", Ints{0, 0}}, {"mode", "constant"}});
}

}  // namespace cntk
