#include "step/used_rows.h"

#include "ops/matmul.h"
#include "ops/offsets.h"
#include "ops/portable/training.h"
#include "ops/sequences.h"

namespace cntk {
namespace {

Types infer_filled_runs(const Attributes& attributes, const Types& /*inputs*/) {
  const Dim& capacity = attributes.shape("shape").at(0);
  return {{DType::i64, {capacity}}, {DType::i64, {capacity + 1}}};
}

void find_filled_runs(const Call& call, const Buffers& buffers) {
  const Offsets runs = Offsets::of(call, buffers);
  auto* rows = buffers.out<int64_t>(0);
  auto* offsets = buffers.out<int64_t>(1);
  std::fill_n(rows, call.out[0][0], -1);
  std::fill_n(offsets, call.out[1][0], runs[runs.count]);
  for (int64_t run = 0; run < runs.count; ++run) {
    if (runs.length(run) == 0) continue;
    *rows++ = run;
    *offsets++ = runs[run];
  }
}

const Operation kFilledRuns{.name = "FilledRuns",
                            .summary = "The runs that are not empty, and their offsets",
                            .attributes = "shape",
                            .infer = infer_filled_runs,
                            .host = find_filled_runs};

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

std::optional<UsedRows> find_used_rows(const Value& gradient) {
  // Such a gradient is a look-up too, with a run of entries for each row of the table.
  if (!gradient.is(op::lookup) || !gradient.operand(0).is(op::scatter_index)) return std::nullopt;
  Values operands = gradient.node->inputs();
  const Dim capacity = min(operands.back().dim(0), gradient.dim(0));
  const Values filled = apply_all(kFilledRuns, {operands[0]}, {{"shape", Shape{capacity}}});
  operands[0] = filled[1];
  UsedRows used{filled[0], apply(op::lookup, operands)};
  label_new_nodes({used.gradient}, gradient.node->label());
  return used;
}

Value put_rows(const Value& x, const Value& rows, const Dim& count) {
  return apply(op::put_rows, {x, rows}, {{"shape", Shape{count, x.dim(1)}}});
}

}  // namespace cntk
