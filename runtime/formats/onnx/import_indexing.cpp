// Operations that pick elements by indices or conditions.
#include <algorithm>
#include <array>
#include <cmath>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/kv_cache.h"
#include "ops/reductions.h"
#include "ops/regions.h"

namespace cntk::onnx {
namespace {

Value indices_for(const ImportContext& context, int axis) {
  return checked_index(context[1], context[0].dim(axis), true);
}

Values gather_axis(const ImportContext& context) {
  const int axis = context.axis(0);
  const Tensor* fixed = context.fixed(context[1]);
  if (fixed != nullptr && fixed->extents().empty() && !context[0].is(op::constant)) {
    const int64_t index = fixed->to_ints()[0];
    return {item(context[0], axis, index < 0 ? context[0].dim(axis) + index : index)};
  }
  return {gather(context[0], indices_for(context, axis), axis)};
}

/// The data as rows, and the row that each tuple of indices names. The first `batch` axes of both go together.
std::pair<Value, Value> as_rows(const Value& data, const Value& tuples, int batch) {
  const int64_t depth = Assumptions::current().length(tuples.dim(-1));
  if (batch < 0 || batch >= tuples.rank() || batch + depth > data.rank())
    fail("the indices {} do not fit {}", to_string(tuples.shape()), to_string(data.shape()));
  Value rows = expand(size_value(0), axes_of(tuples.shape(), 0, tuples.rank() - 1));
  for (int axis = 0; axis < batch + depth; ++axis) {
    const Value index = axis < batch ? along(iota(data.dim(axis)), axis, rows.rank())
                                     : checked_index(item(tuples, -1, axis - batch), data.dim(axis), true);
    rows = axis == 0 ? expand(index, rows.shape()) : rows * size_value(data.dim(axis)) + index;
  }
  return {reshape(data, Shape{product(axes_of(data.shape(), 0, batch + depth))} + axes_of(data.shape(), batch + depth)),
          rows};
}

Values gather_tuples(const ImportContext& context) {
  const auto [data, rows] = as_rows(context[0], context[1], static_cast<int>(context.integer("batch_dims", 0)));
  return {gather(data, rows)};
}

Value scattered(const ImportContext& context, const Value& data, const Value& rows) {
  const std::string reduction = context.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const std::string kind = reduction == "none"                         ? "replace"
                           : reduction == "add" || reduction == "mean" ? "sum"
                           : reduction == "mul"                        ? "product"
                                                                       : reduction;
  const Value updates = reshape(context[2], with_axis(data.shape(), 0, product(rows.shape())));
  const Value places = flatten_from(rows, 0);
  if (reduction != "mean") return reshape(scatter(data, places, updates, kind), context[0].shape());
  // The data counts as one more update. The mean of integers is rounded down.
  const DType wide = is_real(data.dtype()) || data.dtype() == DType::u64 ? data.dtype() : DType::i64;
  const Value one = scalar(wide, 1);
  const Value counts =
      along(scatter(expand(one, {data.dim(0)}), places, expand(one, places.shape()), kind), 0, data.rank());
  const Value sums = scatter(cast(data, wide), places, cast(updates, wide), kind);
  return reshape(cast((is_real(wide) ? sums : sums - floor_mod(sums, counts)) / counts, data.dtype()),
                 context[0].shape());
}

/// PyTorch's gather and scatter want indices as wide as the data, so programs expand a column of them. This gives that
/// column, for moving whole rows; or null.
Value repeated_index(const ImportContext& context, int axis) {
  const Value& indices = context[1];
  if (!is_copy(*indices.node) || indices.rank() != context[0].rank() || indices.operand(0).dtype() != indices.dtype())
    return {};
  const Shape lead = axes_of(indices.shape(), 0, axis + 1);
  const Value& column = indices.operand(0);
  if (column.shape() != lead + Shape(indices.rank() - axis - 1, 1) ||
      axes_of(indices.shape(), axis + 1) != axes_of(context[0].shape(), axis + 1))
    return {};
  return checked_index(reshape(column, lead), context[0].dim(axis), true);
}

/// The data as rows, and the row that each index names.
std::pair<Value, Value> elements_as_rows(const ImportContext& context) {
  const Value& data = context[0];
  const int axis = context.axis(0);
  const Value column = repeated_index(context, axis);
  if (!column) return {flatten_from(data, 0), flat_places(data.shape(), indices_for(context, axis), axis)};
  const Shape lead = axes_of(data.shape(), 0, axis + 1);
  return {reshape(data, Shape{product(lead)} + axes_of(data.shape(), axis + 1)), flat_places(lead, column, axis)};
}

Values gather_elements(const ImportContext& context) {
  const auto [data, rows] = elements_as_rows(context);
  return {gather(data, rows)};
}

Values scatter_elements(const ImportContext& context) {
  const auto [data, rows] = elements_as_rows(context);
  return {scattered(context, data, rows)};
}

Values scatter_tuples(const ImportContext& context) {
  const auto [data, rows] = as_rows(context[0], context[1], 0);
  return {scattered(context, data, rows)};
}

Values scatter_into_cache(const ImportContext& context) {
  const int axis = context.axis(-2);
  if (axis == 0) fail("the axis can't be that of the batch");
  const auto by_heads = [&](const Value& x) {
    return reshape(
        x, {x.dim(0), product(axes_of(x.shape(), 1, axis)), x.dim(axis), product(axes_of(x.shape(), axis + 1))});
  };
  const Dim& room = context[0].dim(axis);
  const bool is_circular = context.choice("mode", {"linear", "circular"}) == "circular";
  const Value given = context.given(2) ? as_index(context[2]) : expand(size_value(0), {context[0].dim(0)});
  const Value starts =
      is_circular ? floor_mod(given, size_value(room)) : checked_index(given, room - context[1].dim(axis) + 1, false);
  return {reshape(
      apply(op::tensor_scatter, {by_heads(context[0]), by_heads(context[1]), starts}, {{"circular", is_circular}}),
      context[0].shape())};
}

Values one_hot_values(const ImportContext& context) {
  const Dim depth = context.size(context[1]);
  const int axis = normalized_axis(context.integer("axis", -1), context[0].rank() + 1);
  const Value given = unsqueeze(as_index(context[0]), axis);
  const Value indices = given + less(given, 0) * size_value(depth);
  return {
      select(equal(indices, along(iota(depth), axis, indices.rank())), element(context[2], 1), element(context[2], 0))};
}

Values triangle(const ImportContext& context) {
  const Value& x = context[0];
  const Value diagonals = iota(x.dim(-1)) - unsqueeze(iota(x.dim(-2)), 1);
  const Value k = reshape(context.operand_or(1, DType::i64, 0), {});
  return {select(call(context.flag("upper", true) ? Fn::greater_equal : Fn::less_equal, {diagonals, k}), x, 0)};
}

Values reverse_sequences(const ImportContext& context) {
  const Value& x = context[0];
  const int time = normalized_axis(context.integer("time_axis", 0), 2);
  const Value steps = along(iota(x.dim(time)), time, 2);
  const Value lengths =
      along(checked_index(context[1], x.dim(time) + 1, false), normalized_axis(context.integer("batch_axis", 1), 2), 2);
  const Shape lead = axes_of(x.shape(), 0, 2);
  const Value sources = expand(select(less(steps, lengths), lengths - 1 - steps, steps), lead);
  return {gather(reshape(x, Shape{product(lead)} + axes_of(x.shape(), 2)), flat_places(lead, sources, time))};
}

Value true_positions(const ImportContext& context, const Value& flags) {
  return context.keep(non_zero(flatten_from(flags, 0), context.new_symbol()));
}

Values non_zero_places(const ImportContext& context) {
  Value rest = true_positions(context, context[0]);
  if (context[0].rank() == 0) return {unsqueeze(rest, 0)};
  Values coordinates(context[0].rank());
  for (int axis = context[0].rank() - 1; axis > 0; --axis) {
    const Value size = size_value(context[0].dim(axis));
    coordinates[axis] = rest - rest / size * size;
    rest = rest / size;
  }
  coordinates[0] = rest;
  return {stack(coordinates, 0)};
}

Values compress(const ImportContext& context) {
  const Value x = context.has("axis") ? context[0] : flatten_from(context[0], 0);
  const int axis = context.has("axis") ? context.axis(0) : 0;
  return {gather(x, checked_index(true_positions(context, context[1]), x.dim(axis), false), axis)};
}

Value ascending_order(const Value& items) {
  return squeeze(sort_order(reshape(items, {1, items.dim(0), product(axes_of(items.shape(), 1))}), items.dim(0), false),
                 0);
}

/// Equal items are neighbours once they are sorted. Gives the items, where each first occurs, which of them each item
/// of the input is, and how often each occurs.
Values unique(const ImportContext& context) {
  const Value x = context.has("axis") ? context[0] : flatten_from(context[0], 0);
  const int axis = context.has("axis") ? context.axis(0) : 0;
  const Value items = flatten_from(move_axis(x, axis, 0), 1);
  const Dim& count = items.dim(0);
  const Value order = ascending_order(items);
  const Value sorted = gather(items, order);
  const Value differs = as_index(call(Fn::not_equal, {sorted, gather(sorted, iota(count) - 1)}));
  const Value begins = maximum(squeeze(reduce(differs, "max", {1}), 1), equal(iota(count), 0));
  const Value starts = true_positions(context, begins);
  const Value ends = slice(concat({starts, sizes_value({count})}, 0), 0, 1, starts.dim(0));

  Value firsts = gather(order, starts);
  Value counts = ends - starts;
  Value inverse = gather(accumulate(begins, "sum", 0, false, false) - 1, ascending_order(order));
  if (!context.flag("sorted", true)) {
    const Value as_met = ascending_order(firsts);
    firsts = gather(firsts, as_met);
    counts = gather(counts, as_met);
    inverse = gather(ascending_order(as_met), inverse);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

Values non_max_suppression(const ImportContext& context) {
  Value boxes = context[0];
  if (context.flag("center_point_box")) {
    const Value centers = slice(boxes, -1, 0, 2);
    const Value reach = slice(boxes, -1, 2, 2) * 0.5;
    boxes = concat({centers - reach, centers + reach}, -1);
  }
  const Dim most =
      context.size(clamp(as_index(context.operand_or(2, DType::i64, 0)), size_value(0), size_value(boxes.dim(1))));
  const Value kept = flatten_from(suppress_overlaps(boxes, context[1], most, context.operand_or(3, DType::f32, 0),
                                                    context.operand_or(4, DType::f32, -HUGE_VAL)),
                                  0);
  const Value places = true_positions(context, kept + 1);
  const Value lines = places / size_value(most);
  const Value samples = lines / size_value(context[1].dim(1));
  return {stack({samples, lines - samples * size_value(context[1].dim(1)), gather(kept, places)}, 1)};
}

/// How often each of `grams` [count, n] occurs in each row, with `skip` words between its own.
Value occurrences(const Value& rows, const Value& grams, int64_t skip) {
  const int64_t length = grams.dim(1).constant();
  const Dim places = max(rows.dim(1) - (length - 1) * (skip + 1), 0);
  Value matches = size_value(1);
  for (int64_t i = 0; i < length; ++i) {
    const Value words = gather(rows, iota(places) + size_value(i * (skip + 1)), 1);
    matches = matches * equal(unsqueeze(words, 2), item(grams, 1, i));
  }
  return squeeze(reduce(matches, "sum", {1}), 1);
}

Values count_grams(const ImportContext& context) {
  constexpr int64_t kLongestSkip = 1 << 10;
  const Value rows = as_index(context[0].rank() == 1 ? unsqueeze(context[0], 0) : context[0]);
  const Value pool = constant(Tensor::of(context.attributes.ints("pool_int64s")));
  const Ints& columns = context.attributes.ints("ngram_indexes");
  Ints starts = context.attributes.ints("ngram_counts");
  starts.push_back(pool.dim(0).constant());
  const int64_t skips = context.integer("max_skip_count", 0);
  if (columns.empty() || skips > kLongestSkip) fail("there are no n-grams, or their skips are too long");

  Values parts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const Dim count = floor_div(Dim(starts[length]) - starts[length - 1], length);
    const Value grams = reshape(slice(pool, 0, starts[length - 1], count * length), {count, length});
    Value counts = expand(size_value(0), {rows.dim(0), count});
    const bool is_counted =
        length >= context.integer("min_gram_length", 1) && length <= context.integer("max_gram_length", 1);
    for (int64_t skip = 0; is_counted && skip <= (length > 1 ? skips : 0); ++skip)
      counts = counts + occurrences(rows, grams, skip);
    parts.push_back(cast(counts, DType::f32));
  }
  const Value found = move_axis(concat(parts, 1), 1, 0);
  const Dim width = Dim(std::ranges::max(columns)) + 1;
  const Value zero = expand(number(found, 0), {width, rows.dim(0)});
  Value result = move_axis(scatter(zero, constant(Tensor::of(columns)), found, "sum"), 0, 1);
  const std::string mode = context.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") result = minimum(result, number(result, 1));
  if (mode != "TF" && context.has("weights")) result = result * constant(context.attributes.tensor("weights"));
  return {context[0].rank() == 1 ? squeeze(result, 0) : result};
}

constexpr auto kImports = std::to_array<Import>({
    {"Compress", compress, "axis"},
    {"Gather", gather_axis, "axis"},
    {"GatherElements", gather_elements, "axis"},
    {"GatherND", gather_tuples, "batch_dims"},
    {"NonMaxSuppression", non_max_suppression, "center_point_box"},
    {"NonZero", non_zero_places},
    {"OneHot", one_hot_values, "axis"},
    {"ReverseSequence", reverse_sequences, "batch_axis time_axis"},
    {"Scatter", scatter_elements, "axis"},
    {"ScatterElements", scatter_elements, "axis reduction"},
    {"ScatterND", scatter_tuples, "reduction"},
    {"TensorScatter", scatter_into_cache, "axis mode"},
    {"TfIdfVectorizer", count_grams,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights"},
    {"Trilu", triangle, "upper"},
    {"Unique", unique, "axis sorted"},
});

}  // namespace

std::span<const Import> indexing_imports() { return kImports; }

}  // namespace cntk::onnx
