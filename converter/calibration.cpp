#include "converter/calibration.h"

#include <algorithm>
#include <cmath>

#include "api/devices.h"
#include "base/error.h"
#include "base/text.h"
#include "converter/trial.h"

namespace cntk::converter {
namespace {

/// Counts numbers in equal bins around zero, which double in width whenever a number lies beyond them.
class Histogram {
 public:
  void add(std::span<const float> numbers) {
    for (const float number : numbers) {
      if (!std::isfinite(number)) fail("it is {} on this data", number);
      low_ = std::min(low_, number);
      high_ = std::max(high_, number);
    }
    while (std::max(-low_, high_) >= reach_) widen();
    const double bins_in_one = kSide / reach_;
    for (const float number : numbers) {
      // Zero is always exact.
      if (number != 0) ++counts_[std::min(static_cast<int>(number * bins_in_one + kSide), 2 * kSide - 1)];
    }
  }

  /// Clipping the rare extremes makes the steps finer for all the rest. The least squared error decides how far.
  Calibration best() const {
    Calibration best = covering(low_, high_);
    constexpr int kTries = 45;
    for (int step = 0; step < kTries; ++step) {
      const double share = std::pow(0.95, step);
      const auto limit = static_cast<float>(std::max(-low_, high_) * share);
      const Calibration clipped = covering(std::max(low_, -limit), std::min(high_, limit));
      // Extremes tend to matter more than their squares say, so a small gain does not justify losing them.
      constexpr double kWorthClipping = 0.9;
      if (clipped.noise < best.noise * kWorthClipping) best = clipped;
    }
    return best;
  }

 private:
  static constexpr int kSide = 1 << 13;

  void widen() {
    reach_ *= 2;
    std::vector<int64_t> merged(counts_.size());
    for (int bin = 0; bin < 2 * kSide; ++bin) merged[(bin + kSide) / 2] += counts_[bin];
    counts_ = std::move(merged);
  }

  Calibration covering(float low, float high) const {
    const float scale = (high - low) / UINT8_MAX;
    if (!std::isnormal(scale)) return {};
    const double zero = std::rint(-low / scale);
    double errors = 0;
    double squares = 0;
    for (int bin = 0; bin < 2 * kSide; ++bin) {
      const double number = (bin - kSide + 0.5) * reach_ / kSide;
      const double error = std::clamp(std::rint(number / scale), -zero, UINT8_MAX - zero) * scale - number;
      errors += static_cast<double>(counts_[bin]) * error * error;
      squares += static_cast<double>(counts_[bin]) * number * number;
    }
    return {scale, static_cast<uint8_t>(zero), std::sqrt(errors / squares)};
  }

  std::vector<int64_t> counts_ = std::vector<int64_t>(size_t{2} * kSide);
  double reach_ = 0x1p-60;
  float low_ = 0;
  float high_ = 0;
};

}  // namespace

Calibrations calibrate(const ModelSource& model, const std::vector<std::string>& values, const ModelGraph& source,
                       const DataSet& data) {
  Session session(compile_model(model, open_device("cpu"), {values}), 0, false);
  std::vector<Histogram> histograms(values.size());
  data.for_each_batch(source, [&](const Samples& batch) {
    // One at a time, so that no padding is counted.
    for (size_t sequence = 0; sequence < sequence_count(batch); ++sequence) {
      const std::vector<Tensor> fed = feed(session, one_sequence(batch, sequence));
      session.run();
      for (size_t i = 0; i < values.size(); ++i) {
        const TensorView view = session.output(i);
        with_context(quote(values[i]), [&] {
          histograms[i].add({static_cast<const float*>(view.values), static_cast<size_t>(element_count(view.shape))});
        });
      }
    }
  });
  Calibrations calibrations;
  for (size_t i = 0; i < values.size(); ++i) calibrations[values[i]] = histograms[i].best();
  return calibrations;
}

}  // namespace cntk::converter
