#include "step/used_rows.h"

#include <array>
#include <numeric>

#include "autodiff/rules.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/portable/training.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_used_groups(const Attributes& attributes, const Types& inputs) {
  const Dim capacity = min(inputs.at(0).shape.at(0), attributes.shape("count").at(0));
  return {inputs[0], {DType::i64, {capacity + 1}}, {DType::i64, {capacity}}};
}

/// A radix sort, so that the time does not grow with the table.
void group_used_rows(const Call& call, const Buffers& buffers) {
  constexpr int kBits = 10;
  constexpr int64_t kDigits = 1 << kBits;
  const int64_t count = call.attributes().shape("count")[0].evaluate(call.sizes);
  // Sources that go nowhere come after the last run.
  const auto target = [&, rows = buffers.in<int64_t>(0)](int64_t i) {
    return rows[i] < 0 || rows[i] >= count ? count : rows[i];
  };
  const std::span order(buffers.out<int64_t>(0), call.in[0][0]);
  std::iota(order.begin(), order.end(), 0);
  Ints unsorted;
  for (int shift = 0; (count >> shift) != 0; shift += kBits) {
    unsorted.assign(order.begin(), order.end());
    std::array<int64_t, kDigits> places{};
    for (const int64_t i : unsorted) ++places[(target(i) >> shift) % kDigits];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (const int64_t i : unsorted) order[places[(target(i) >> shift) % kDigits]++] = i;
  }

  auto* offsets = buffers.out<int64_t>(1);
  auto* rows = buffers.out<int64_t>(2);
  int64_t used = 0;
  int64_t end = 0;
  for (; end < std::ssize(order) && target(order[end]) < count; ++end) {
    if (used > 0 && rows[used - 1] == target(order[end])) continue;
    offsets[used] = end;
    rows[used++] = target(order[end]);
  }
  std::fill(offsets + used, offsets + call.out[1][0], end);
  std::fill(rows + used, rows + call.out[2][0], -1);
}

const Operation kUsedGroups{.name = "UsedGroups",
                            .summary = "As ScatterIndex without its empty runs, and then the row of each run",
                            .attributes = "count",
                            .infer = infer_used_groups,
                            .host = group_used_rows};

/// The gradients of look-ups that `sum` adds up; false if it has any other term.
bool collect_look_ups(const Value& sum, Values& terms) {
  if (function_of(*sum.node) == Fn::add)
    return collect_look_ups(sum.operand(0), terms) && collect_look_ups(sum.operand(1), terms);
  terms.push_back(sum);
  // Such a gradient is a look-up too, with a run of entries for each row of the table.
  return sum.is(op::lookup) && sum.operand(0).is(op::scatter_index);
}

UsedRows of_look_up(const Value& gradient) {
  const NodePtr& all = gradient.operand(0).node;
  const Values groups = apply_all(kUsedGroups, all->inputs(), {{"count", Shape{gradient.dim(0)}}});
  label_new_nodes(groups, gradient.node->label());
  return {groups[2], substitute({gradient}, {{{all, 0}, groups[0]}, {{all, 1}, groups[1]}})[0]};
}

PortableKernel portable_put_rows(const Call& call) {
  using portable::PutRows;
  const PutRows kernel{call.in[0][1]};
  return for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<T, int64_t, T>("PutRows", kernel, call.in[0][0] * ceil_div(kernel.width, PutRows::kRun),
                                        PutRows::kRun);
  });
}

}  // namespace

const Operation op::put_rows{
    .name = "PutRows",
    .summary = "Changes some rows of a table in place",
    .attributes = "shape",
    .infer = [](const Attributes& a,
                const Types& in) { return Types{{computed_as(in.at(0).dtype), a.shape("shape")}}; },
    .portable = portable_put_rows};

bool is_of_look_ups(const Value& gradient) {
  Values terms;
  return collect_look_ups(gradient, terms);
}

std::optional<UsedRows> find_used_rows(const Value& gradient) {
  Values terms;
  if (!collect_look_ups(gradient, terms)) return std::nullopt;
  if (terms.size() == 1) return of_look_up(gradient);
  Values rows;
  for (Value& term : terms) {
    const UsedRows used = of_look_up(term);
    rows.push_back(used.rows);
    term = used.gradient;
  }
  const Value sum = autodiff::add_into_rows(concat(terms, 0), concat(rows, 0), gradient.dim(0));
  label_new_nodes({sum}, gradient.node->label());
  return of_look_up(sum);
}

Value put_rows(const Value& x, const Value& rows, const Dim& count) {
  return apply(op::put_rows, {x, rows}, {{"shape", Shape{count, x.dim(1)}}});
}

}  // namespace cntk
