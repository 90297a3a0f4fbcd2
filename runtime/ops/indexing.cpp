#include "ops/indexing.h"

#include <algorithm>
#include <array>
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
  // Without a branch: each position is written, and kept only if its flag is set.
  const auto* flags = buffers.in<uint8_t>(0);
  auto* next = buffers.out<int64_t>();
  const int64_t* end = next + call.out[0][0];
  for (int64_t i = 0, count = call.in[0][0]; next != end && i < count; ++i) {
    *next = i;
    next += flags[i] != 0 ? 1 : 0;
  }
}

Types infer_sort_order(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank(inputs[0], 3, "the items");
  return {{DType::i64, {inputs[0].shape[0], attributes.shape("count").at(0)}}};
}

/// Unsigned numbers that rise as the elements do, or fall.
void sort_keys(const void* elements, DType dtype, bool descending, std::span<uint64_t> keys) {
  constexpr uint64_t kSign = 1ULL << 63U;
  convert(elements, dtype, 1, keys.data(), is_real(dtype) ? DType::f64 : DType::u64, 1, std::ssize(keys));
  for (uint64_t& key : keys) {
    const auto real = std::bit_cast<double>(key);
    if (is_real(dtype)) key = std::isnan(real) ? UINT64_MAX : real < 0 ? ~key : key | kSign;
    if (!is_real(dtype) && dtype != DType::u64) key ^= kSign;
    if (descending) key = ~key;
  }
}

using Ranked = std::vector<std::pair<uint64_t, int64_t>>;

/// Selection needs no sort: once there are enough candidates, the worst of the best is a limit that few blocks pass.
void select_first(const std::byte* line, DType dtype, int64_t length, int64_t count, bool descending, Ranked& best) {
  constexpr int64_t kBlock = 32;
  const auto* floats = reinterpret_cast<const float*>(line);
  std::optional<Ranked::value_type> limit;
  const auto trim = [&] {
    std::nth_element(best.begin(), best.begin() + count - 1, best.end());
    best.resize(count);
    limit = best.back();
  };
  best.clear();
  for (int64_t begin = 0; begin < length; begin += kBlock) {
    const int64_t size = std::min(kBlock, length - begin);
    if (limit && dtype == DType::f32 && size == kBlock) {
      const float sign = descending ? 1 : -1;
      const float worst = floats[limit->second] * sign;
      int beaten = 0;
      for (int64_t i = 0; i < kBlock; ++i) beaten += floats[begin + i] * sign <= worst ? 1 : 0;
      if (beaten == kBlock) continue;
    }
    std::array<uint64_t, kBlock> keys{};
    sort_keys(line + begin * size_of(dtype), dtype, descending, std::span(keys).first(size));
    for (int64_t i = 0; i < size; ++i) {
      if (!limit || keys[i] < limit->first) best.emplace_back(keys[i], begin + i);
    }
    if (std::ssize(best) >= 2 * count) trim();
  }
  if (std::ssize(best) > count) trim();
  std::ranges::sort(best);
}

void run_sort_order(const Call& call, const Buffers& buffers) {
  const AxisSplit x(call.in[0], 1);
  const int64_t count = call.out[0][1];
  if (count > x.extent) fail("can't take the best {} of {}", count, x.extent);
  const DType dtype = call.input_type(0);
  const bool descending = call.attributes().flag("descending");
  Ranked best;
  std::vector<uint64_t> keys(x.inner == 1 ? 0 : x.extent * x.inner);
  Ints order(x.inner == 1 ? 0 : x.extent);
  for (int64_t line = 0; line < x.outer && count > 0; ++line) {
    const std::byte* elements = buffers.in<std::byte>(0) + line * x.extent * x.inner * size_of(dtype);
    int64_t* result = buffers.out<int64_t>() + line * count;
    if (x.inner == 1) {
      select_first(elements, dtype, x.extent, count, descending, best);
      std::ranges::transform(best, result, &Ranked::value_type::second);
      continue;
    }
    sort_keys(elements, dtype, descending, keys);
    const uint64_t* items = keys.data();
    const auto precedes = [&](int64_t a, int64_t b) {
      const auto [first, second] = std::mismatch(items + a * x.inner, items + (a + 1) * x.inner, items + b * x.inner);
      return first == items + (a + 1) * x.inner ? a < b : *first < *second;
    };
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), precedes);
    std::copy_n(order.begin(), count, result);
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
