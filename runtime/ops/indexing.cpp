#include "ops/indexing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/offsets.h"
#include "ops/reductions.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_scatter(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_indices(inputs[1], "the rows");
  expect_rank(inputs[1], 1, "the rows");
  expect_shape(inputs[2], inputs[1].shape + axes_of(inputs[0].shape, 1), "the updates");
  return {{common_type({inputs[0], inputs[2]}), inputs[0].shape}};
}

/// The rows that are there are updates too, and come first. So each row of the result has a run of one or more.
Values decompose_scatter(const Node& node) {
  const Dim& count = node.input(0).dim(0);
  const Value sources = concat({node.input(0), node.input(2)}, 0);
  const Values runs =
      apply_all(op::scatter_index, {concat({iota(count), node.input(1)}, 0)}, {{"count", Shape{count}}});
  const std::string& kind = node.attributes().text("kind");
  if (kind == "replace") return {gather(sources, segment_reduce(runs[0], runs[1], "max"))};
  return {segment_reduce(gather(sources, runs[0]), runs[1], kind)};
}

int64_t count_non_zero(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  const std::span flags(buffers.in<uint8_t>(0), node.input(0).dim(0).evaluate(sizes));
  return std::ssize(flags) - std::ranges::count(flags, 0);
}

void run_non_zero(const Call& call, const Buffers& buffers) {
  auto* next = buffers.out<int64_t>();
  for (int64_t i = 0; i < call.in[0][0]; ++i) {
    if (buffers.in<uint8_t>(0)[i] != 0) *next++ = i;
  }
}

Types infer_sort_order(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank(inputs[0], 3, "the items");
  return {{DType::i64, {inputs[0].shape[0], attributes.shape("count").at(0)}}};
}

/// Unsigned numbers that are in the same order as the elements.
std::vector<uint64_t> sort_keys(const void* elements, DType dtype, int64_t count) {
  constexpr uint64_t kSign = 1ULL << 63U;
  std::vector<uint64_t> keys(count);
  convert(elements, dtype, 1, keys.data(), is_real(dtype) ? DType::f64 : DType::u64, 1, count);
  if (dtype == DType::u64) return keys;
  for (uint64_t& key : keys) {
    const auto real = std::bit_cast<double>(key);
    if (is_real(dtype) && std::isnan(real)) {
      key = UINT64_MAX;
    } else {
      key = !is_real(dtype) ? key ^ kSign : real < 0 ? ~key : key | kSign;
    }
  }
  return keys;
}

void run_sort_order(const Call& call, const Buffers& buffers) {
  const AxisSplit x(call.in[0], 1);
  const int64_t count = call.out[0][1];
  if (count > x.extent) fail("can't take the best {} of {}", count, x.extent);
  std::vector<uint64_t> keys = sort_keys(buffers.in(0), call.input_type(0), element_count(call.in[0]));
  if (call.attributes().flag("descending")) std::ranges::transform(keys, keys.begin(), std::bit_not{});
  Ints order(x.extent);
  for (int64_t line = 0; line < x.outer; ++line) {
    const uint64_t* items = keys.data() + line * x.extent * x.inner;
    const auto precedes = [&](int64_t a, int64_t b) {
      const auto [first, second] = std::mismatch(items + a * x.inner, items + (a + 1) * x.inner, items + b * x.inner);
      return first == items + (a + 1) * x.inner ? a < b : *first < *second;
    };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), precedes);
    std::copy_n(order.begin(), count, buffers.out<int64_t>() + line * count);
  }
}

Types infer_reinterpret(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  const DType stored = attributes.dtype("stored");
  const DType wanted = attributes.dtype("wanted");
  if (size_of(stored) != size_of(wanted)) fail("{} and {} differ in width", name_of(stored), name_of(wanted));
  return {{computed_as(wanted), inputs[0].shape}};
}

void run_reinterpret(const Call& call, const Buffers& buffers) {
  const Tensor bits = Tensor::copy_of(buffers.in(0), call.input_type(0), call.in[0], call.attributes().dtype("stored"));
  convert(bits.data(), call.attributes().dtype("wanted"), 1, buffers.out(), call.output_type(), 1, bits.size());
}

}  // namespace

const Operation op::scatter{.name = "Scatter",
                            .summary = "Replaces some rows, or combines others with them",
                            .attributes = "kind",
                            .infer = infer_scatter,
                            .decompose = decompose_scatter};

const Operation op::non_zero{.name = "NonZero",
                             .summary = "The positions at which a vector is true",
                             .attributes = "shape measured",
                             .infer = infer_index<1>,
                             .host = run_non_zero,
                             .measure = count_non_zero};

const Operation op::sort_order{.name = "SortOrder",
                               .summary = "The positions of items in sorted order",
                               .attributes = "count descending",
                               .infer = infer_sort_order,
                               .host = run_sort_order};

const Operation op::reinterpret{.name = "Reinterpret",
                                .summary = "The same bits as another type",
                                .attributes = "stored wanted",
                                .infer = infer_reinterpret,
                                .host = run_reinterpret};

Value scatter(const Value& data, const Value& rows, const Value& updates, const std::string& kind) {
  return apply(op::scatter, {data, rows, updates}, {{"kind", kind}});
}

Value non_zero(const Value& flags, const std::string& symbol) {
  expect_rank(flags.type(), 1, "the condition");
  return apply(op::non_zero, {cast(flags, DType::boolean)},
               {{"shape", Shape{Dim::symbol(symbol)}}, {"measured", symbol}});
}

Value sort_order(const Value& x, const Dim& count, bool descending) {
  return apply(op::sort_order, {x}, {{"count", Shape{count}}, {"descending", descending}});
}

Value reinterpret(const Value& x, DType stored, DType wanted) {
  return apply(op::reinterpret, {x}, {{"stored", stored}, {"wanted", wanted}});
}

}  // namespace cntk
