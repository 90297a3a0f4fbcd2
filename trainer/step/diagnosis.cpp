#include "step/diagnosis.h"

#include "api/devices.h"
#include "autodiff/gradient.h"
#include "autodiff/markers.h"
#include "ops/elementwise.h"
#include "ops/measuring.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "step/finite.h"

namespace cntk {
namespace {

Value count_bad_rows(const Value& x) {
  if (!is_real(x.dtype())) return zeros(DType::f32, {1});
  const Value rows = flatten_from(x.rank() == 0 ? unsqueeze(x, 0) : x, 1);
  const Value is_bad = call(Fn::not_equal, {reduce(zero_if_finite(rows), "sum", {1}), number(x, 0)});
  return cast(reduce(squeeze(is_bad, 1), "sum", {0}), DType::f32);
}

}  // namespace

std::string first_not_finite(const StepGraph& step, std::span<const void* const> addresses, Sizes sizes,
                             const Device& device, Stream& stream) {
  Values counts;
  for (const TrainingModule::Probe& probe : step.probes) counts.push_back(count_bad_rows(probe.value));
  Graph graph{step.model.graph.inputs, {concat(counts, 0)}};
  Values measuring;
  for (const TrainingModule::Probe& probe : step.probes) {
    if (probe.value.attributes().has("measured")) measuring.push_back(probe.value);
  }
  keep_measurements(graph, measuring);
  drop_markers(graph);
  simplify_for_gradient(graph);
  optimize(graph, target_of(device, step.model.precision));
  const Program program(graph, device);
  Executor executor(program, stream);
  for (size_t i = 0; i < addresses.size(); ++i) executor.set_input(i, addresses[i]);
  executor.run(sizes);
  std::vector<float> bad_rows(counts.size());
  stream.copy(bad_rows.data(), executor.output(graph.outputs.size() - 1), bad_rows.size() * sizeof(float));
  stream.synchronize();

  for (size_t first = 0; first < bad_rows.size(); ++first) {
    if (bad_rows[first] == 0) continue;
    // In a recurrence it comes round to every node, but it has had the most frames to spoil where it began.
    size_t origin = first;
    for (size_t i = first; i < bad_rows.size() && step.probes[i].in_recurrence; ++i) {
      if (bad_rows[i] > bad_rows[origin]) origin = i;
    }
    return step.probes[origin].description;
  }
  return {};
}

}  // namespace cntk
