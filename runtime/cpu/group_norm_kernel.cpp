// Group and instance normalisation with channels last: one pass for the moments, and one to apply them.

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_ops.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

namespace cntk::cpu {
namespace {

/// A task is one part of a sample's pixels.
class GroupNorm {
 public:
  GroupNorm(const Call& call, const ThreadPool& pool)
      : samples_(call.in[0][0]),
        channels_(call.in[0].back()),
        pixels_(element_count(call.in[0]) / samples_ / channels_),
        group_width_(channels_ / call.attributes().integer("groups")),
        parts_(std::min(ceil_div(pool.members_for(element_count(call.in[0])), samples_), pixels_)),
        epsilon_(call.attributes().real("epsilon")) {}

  size_t scratch_bytes() const { return samples_ * parts_ * channels_ * kDoublesForAChannel * sizeof(double); }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    const auto for_tasks = [&](const auto& work) {
      pool.for_ranges(samples_ * parts_, pixels_ * channels_ / parts_, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) work(task);
      });
    };
    // A whole sample is still in the cache for its second pass.
    for_tasks([&](int64_t task) {
      measure(buffers, task);
      if (parts_ == 1) apply(buffers, task);
    });
    if (parts_ > 1) for_tasks([&](int64_t task) { apply(buffers, task); });
  }

 private:
  /// Two sums, and room for three floats.
  static constexpr int64_t kDoublesForAChannel = 4;

  int64_t first_pixel(int64_t task) const { return task / parts_ * pixels_ + task % parts_ * pixels_ / parts_; }
  int64_t pixels_of(int64_t task) const { return first_pixel(task + 1) - first_pixel(task); }
  /// Moments are taken about a sample's first pixel.
  const float* origins(const Buffers& buffers, int64_t task) const {
    return buffers.in<float>(0) + task / parts_ * pixels_ * channels_;
  }
  double* moments(const Buffers& buffers, int64_t task) const {
    return static_cast<double*>(buffers.scratch) + task * channels_ * kDoublesForAChannel;
  }

  void measure(const Buffers& buffers, int64_t task) const {
    double* sums = moments(buffers, task);
    std::fill_n(sums, 2 * channels_, 0.0);
    vector_ops().add_moments(buffers.in<float>(0) + first_pixel(task) * channels_, pixels_of(task), channels_,
                             origins(buffers, task), sums, sums + channels_);
  }

  /// The mean and the variance of the group that begins at a channel, in the task's sample.
  std::pair<double, double> statistics(const Buffers& buffers, int64_t task, int64_t first) const {
    const float* origin = origins(buffers, task);
    const auto pixels = static_cast<double>(pixels_);
    double sum = 0;
    double squares = 0;
    for (int64_t channel = first; channel < first + group_width_; ++channel) {
      const double shift = double{origin[channel]} - origin[first];
      sum += pixels * shift;
      squares += pixels * shift * shift;
      for (int64_t part = 0; part < parts_; ++part) {
        const double* own = moments(buffers, task - task % parts_ + part) + channel;
        sum += own[0];
        squares += own[channels_] + 2 * shift * own[0];
      }
    }
    const double count = pixels * static_cast<double>(group_width_);
    return {origin[first] + sum / count, std::max(squares / count - sum / count * (sum / count), 0.0)};
  }

  void apply(const Buffers& buffers, int64_t task) const {
    auto* centers = reinterpret_cast<float*>(moments(buffers, task) + 2 * channels_);
    float* factors = centers + channels_;
    float* shifts = factors + channels_;
    for (int64_t first = 0; first < channels_; first += group_width_) {
      const auto [mean, variance] = statistics(buffers, task, first);
      for (int64_t channel = first; channel < first + group_width_; ++channel) {
        const double factor = buffers.in<float>(kWeights)[channel] / std::sqrt(variance + epsilon_);
        centers[channel] = static_cast<float>(mean);
        factors[channel] = static_cast<float>(factor);
        shifts[channel] = static_cast<float>(buffers.in<float>(kBias)[channel] - (mean - centers[channel]) * factor);
      }
    }
    const int64_t start = first_pixel(task) * channels_;
    vector_ops().rescale_columns(buffers.in<float>(0) + start, pixels_of(task), channels_, centers, factors, shifts,
                                 buffers.out<float>() + start);
  }

  int64_t samples_, channels_, pixels_, group_width_, parts_;
  double epsilon_;
};

class GroupNormKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const GroupNorm norm(call, pool);
    return {[norm, &pool](const Buffers& buffers) { norm.run(buffers, pool); }, norm.scratch_bytes()};
  }
};

}  // namespace

bool accepts_group_norm(const Node& node) {
  return node.is(op::normalize) && node.attributes().has("groups") && node.attributes().flag("centered");
}

std::unique_ptr<Kernel> compile_group_norm(const Node& /*node*/) { return std::make_unique<GroupNormKernel>(); }

}  // namespace cntk::cpu
