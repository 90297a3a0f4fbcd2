#include <algorithm>
#include <array>
#include <cmath>

#include "autodiff/rules.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/metrics.h"
#include "ops/offsets.h"
#include "ops/shape_ops.h"

namespace cntk::autodiff {
namespace {

/// Walks back through the lattice with the probability that a path is in each state.
void run_ctc_occupancy(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const int64_t classes = call.in[1][1];
  std::fill_n(buffers.out<double>(), element_count(call.out[0]), 0.0);
  for (int64_t sequence = 0; sequence < offsets.count; ++sequence) {
    const CtcLattice lattice(call, buffers, sequence);
    const size_t states = lattice.labels.size();
    std::vector<double> occupancy(states);
    for (size_t s = states - std::min<size_t>(states, 2); s < states; ++s)
      occupancy[s] = std::exp(lattice.paths.back()[s] - lattice.log_probability);

    for (int64_t t = offsets.length(sequence) - 1; t >= 0; --t) {
      std::vector<double> earlier(states);
      for (size_t s = 0; s < states; ++s) {
        if (occupancy[s] == 0) continue;
        const int64_t place = (offsets[sequence] + t) * classes + lattice.labels[s];
        buffers.out<double>()[place] += occupancy[s];
        const double arriving = lattice.paths[t + 1][s] - buffers.in<double>(1)[place];
        for (size_t from = lattice.first_before(s); from <= s; ++from)
          earlier[from] += occupancy[s] * std::exp(lattice.paths[t][from] - arriving);
      }
      occupancy = std::move(earlier);
    }
  }
}

const Operation kCtcOccupancy{.name = "CtcOccupancy",
                              .summary = "The probability of each label at each frame, given the sequence's labels",
                              .attributes = "blank delay",
                              .infer = [](const Attributes&, const Types& inputs) { return Types{inputs.at(1)}; },
                              .host = run_ctc_occupancy};

Values ctc(const Backward& b) {
  const Value g = broadcast_to_frames(b.gradient(), {b.input(0), b.input(1).dim(0)});
  return {{}, -unsqueeze(g, 1) * apply(kCtcOccupancy, b.node->inputs(), b.attributes())};
}

Values no_gradient(const Backward& /*backward*/) { return {}; }

constexpr auto kRules = std::to_array<GradientRule>({
    {&op::ctc_loss, ctc},
    {&op::mean_ndcg, no_gradient},
    {&op::propose_regions, no_gradient},
});

}  // namespace

std::span<const GradientRule> metric_rules() { return kRules; }

}  // namespace cntk::autodiff
