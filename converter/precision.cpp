#include "converter/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "converter/fold_affine.h"
#include "converter/halve.h"
#include "converter/quantize.h"
#include "converter/sensitivity.h"
#include "converter/verify.h"
#include "cpu/gemm_int8.h"
#include "formats/onnx/reader.h"

namespace cntk::converter {
namespace {

using Layers = std::vector<Layer>;

/// The model must outlive it.
ModelSource source_of(const onnx::Model& model) {
  return {"ONNX", onnx::opset_of(model, ""), std::nullopt, {std::shared_ptr<void>(), &model}};
}

NameSet keys_of(const Layers& layers) {
  NameSet keys;
  for (const Layer& layer : layers) keys.insert(layer.key);
  return keys;
}

class Lowering {
 public:
  Lowering(const onnx::Model& model, const ModelSource& source, const Settings& settings, Names& notes)
      : model_(model),
        source_(source),
        settings_(settings),
        notes_(notes),
        reduces_range_(settings.reduces_range.value_or(!cpu::byte_ops().has_dot_product)) {}

  onnx::Model run() {
    const Layers all = candidates();
    layers_ = all;
    if (!is_int8()) {
      const Layers large =
          layers_of(model_, [](const auto& layer, const auto& constants) { return !fits_in_half(layer, constants); });
      spare(keys_of(large), "a constant is out of range for fp16");
    }
    spare(values_that_decide_sizes(model_.graph()), "they decide the size of a tensor");
    if (const std::optional<DataSet>& samples = settings_.samples) learn_from(*samples);
    report(all);
    return lowered(keys_of(layers_), false);
  }

 private:
  bool is_int8() const { return settings_.precision == DType::i8; }

  Layers candidates() const {
    const auto possible = [&](bool is_calibrated) {
      return layers_of(model_, [&](const onnx::NodeData& layer, const Constants& constants) {
        return !is_int8() || can_quantize(layer, constants, is_calibrated);
      });
    };
    const Layers found = possible(settings_.calibrates);
    const size_t needing_data = possible(true).size() - found.size();
    if (is_int8() && found.empty()) {
      refuse("{}", needing_data > 0 ? "the model's layers are convolutions, which need --calibrate FILE"
                                    : "the model has no product or convolution with float weights to quantise");
    }
    if (needing_data > 0)
      notes_.push_back(format("{} convolutions stay in fp32; --calibrate FILE quantises them too", needing_data));
    return found;
  }

  onnx::Model lowered(const NameSet& keys, bool is_trial) const {
    return is_int8() ? quantized(model_, keys, calibrations_, reduces_range_) : halved(model_, keys, is_trial);
  }

  void spare(const NameSet& keys, std::string_view reason) {
    constexpr size_t kMostNamed = 4;
    Names labels;
    const size_t count = std::erase_if(layers_, [&](const Layer& layer) {
      if (keys.contains(layer.key) && labels.size() < kMostNamed) labels.push_back(quote(layer.label));
      return keys.contains(layer.key);
    });
    if (count > kMostNamed) labels.push_back(format("and {} more", count - kMostNamed));
    if (count > 0) notes_.push_back(format("these stay in fp32, because {}: {}", reason, join(labels)));
  }

  void learn_from(const DataSet& samples) {
    if (is_int8() && settings_.calibrates) {
      if (const Names values = values_to_calibrate(model_, keys_of(layers_)); !values.empty())
        calibrations_ =
            calibrate(source_of(model_), values, compile_source(source_, settings_.nodes)->description(), samples);
    }
    const Reference reference(source_, settings_, samples);
    spare_sensitive_layers(reference, samples.name);
    // Whoever chooses the range has another processor in mind.
    if (is_int8() && !settings_.reduces_range) spare_slow_layers(reference);
  }

  /// Turning its operands into bytes and back costs a small layer more than it gains.
  void spare_slow_layers(const Reference& reference) {
    constexpr double kShortestToTell = 1e-3;
    constexpr double kWithinNoise = 1.05;
    const double before = reference.seconds_of(source_of(model_));
    if (before < kShortestToTell) return;
    Layers kept = layers_;
    std::ranges::stable_sort(kept, std::greater{},
                             [](const Layer& layer) { return std::pair(layer.is_table, layer.weights); });
    const auto tables = static_cast<size_t>(std::ranges::count(kept, true, &Layer::is_table));
    NameSet slow = keys_of(kept);
    for (; kept.size() > tables; kept.resize((kept.size() + tables) / 2)) {
      const onnx::Model trial = lowered(keys_of(kept), true);
      if (reference.seconds_of(source_of(trial)) <= before * kWithinNoise) break;
    }
    for (const Layer& layer : kept) slow.erase(layer.key);
    spare(slow, "the model would be slower than in fp32 on this processor");
  }

  void spare_sensitive_layers(const Reference& reference, const std::string& data_name) {
    // As shares of what verifying allows. The first leaves room for other data.
    constexpr double kAim = 0.8;
    constexpr double kAimForOne = 0.2;
    const auto keys_at = [&](const std::vector<size_t>& positions) {
      NameSet keys;
      for (const size_t position : positions) keys.insert(layers_[position].key);
      return keys;
    };
    const auto error_of = [&](const std::vector<size_t>& positions) {
      const onnx::Model trial = lowered(keys_at(positions), true);
      return reference.error_of(source_of(trial));
    };
    const double limit = reference.tolerance().limit;
    spare(keys_at(sensitive_layers(layers_.size(), limit * kAim, limit * kAimForOne, error_of)),
          format("they cost the most accuracy on {}", data_name));
  }

  void report(const Layers& all) const {
    const auto count = [](const Layers& layers, bool tables) {
      return std::ranges::count(layers, tables, &Layer::is_table);
    };
    std::string& line = notes_.emplace_back(
        format("{} of {} layers became {}", count(layers_, false), count(all, false), is_int8() ? "int8" : "fp16"));
    if (count(all, true) > 0) line += format(", and {} of {} tables", count(layers_, true), count(all, true));
    if (is_int8() && reduces_range_ && !settings_.reduces_range)
      notes_.emplace_back("the weights have a reduced range, because this processor has no VNNI");
    if (!settings_.samples && !layers_.empty())
      notes_.emplace_back(
          "what that costs is not known; --verify FILE measures it, and spares the layers that cost most");
  }

  const onnx::Model& model_;
  const ModelSource& source_;
  const Settings& settings_;
  Names& notes_;
  bool reduces_range_;
  Layers layers_;  // that are still to be lowered
  Calibrations calibrations_;
};

}  // namespace

void change_precision(onnx::Model& model, const ModelSource& source, const Settings& settings, Names& notes) {
  constexpr std::array kReals{DType::f64, DType::bf16, DType::f16};
  make_float32(model, std::span(kReals).first(settings.precision == DType::f16 ? 2 : 3));
  if (settings.precision == DType::i8 && settings.calibrates) model = with_affine_steps_folded(model);
  if (settings.precision != DType::f32) model = Lowering(model, source, settings, notes).run();
}

}  // namespace cntk::converter
