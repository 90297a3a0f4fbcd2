#include "converter/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "converter/fold_affine.h"
#include "converter/halve.h"
#include "converter/quantize.h"
#include "converter/quantize_blocks.h"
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
        in_blocks_(settings.blocks.has_value()),
        blocks_(settings.blocks.value_or(BlockSettings{})),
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
        if (in_blocks_) return can_quantize_in_blocks(layer, constants);
        return !is_int8() || can_quantize(layer, constants, is_calibrated);
      });
    };
    const Layers found = possible(settings_.calibrates);
    const size_t needing_data = possible(true).size() - found.size();
    if (in_blocks_ && found.empty()) refuse("the model has no product or table with float weights to quantise");
    if (is_int8() && found.empty()) {
      refuse("{}", needing_data > 0 ? "the model's layers are convolutions, which need --calibrate FILE"
                                    : "the model has no product or convolution with float weights to quantise");
    }
    if (needing_data > 0)
      notes_.push_back(format("{} convolutions stay in fp32; --calibrate FILE quantises them too", needing_data));
    return found;
  }

  onnx::Model lowered(const NameSet& keys, bool is_trial) const {
    if (in_blocks_) {
      std::map<std::string, int64_t> bits;
      for (const std::string& key : keys) bits[key] = eight_bits_.contains(key) ? 8 : blocks_.bits;
      return quantized_in_blocks(model_, bits, blocks_);
    }
    return is_int8() ? quantized(model_, keys, calibrations_, reduces_range_) : halved(model_, keys, is_trial);
  }

  void name_layers(const NameSet& keys, std::string_view what) {
    constexpr size_t kMostNamed = 4;
    Names labels;
    for (const Layer& layer : layers_) {
      if (keys.contains(layer.key)) labels.push_back(quote(layer.label));
    }
    if (const size_t count = labels.size(); count > kMostNamed) {
      labels.resize(kMostNamed);
      labels.push_back(format("and {} more", count - kMostNamed));
    }
    if (!labels.empty()) notes_.push_back(format("these {}: {}", what, join(labels)));
  }

  void spare(const NameSet& keys, std::string_view reason) {
    name_layers(keys, format("stay in fp32, because {}", reason));
    std::erase_if(layers_, [&](const Layer& layer) { return keys.contains(layer.key); });
  }

  void learn_from(const DataSet& samples) {
    if (is_int8() && !in_blocks_ && settings_.calibrates) {
      if (const Names values = values_to_calibrate(model_, keys_of(layers_)); !values.empty())
        calibrations_ =
            calibrate(source_of(model_), values, compile_source(source_, settings_.nodes)->description(), samples);
    }
    const Reference reference(source_, settings_, samples);
    const std::string reason = format("they cost the most accuracy on {}", samples.name);
    // Before a layer is left in float32, 8 bits are tried in place of 4.
    const bool has_two_steps = in_blocks_ && blocks_.bits < 8;
    if (has_two_steps) eight_bits_ = keys_of(layers_);
    spare(most_sensitive(reference), reason);
    if (has_two_steps) {
      eight_bits_.clear();
      eight_bits_ = most_sensitive(reference);
      name_layers(eight_bits_, "have 8 bits, because " + reason);
    }
    // Whoever chooses the range has another processor in mind.
    if (is_int8() && !in_blocks_ && !settings_.reduces_range) spare_slow_layers(reference);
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

  NameSet most_sensitive(const Reference& reference) const {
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
    return keys_at(sensitive_layers(layers_.size(), limit * kAim, limit * kAimForOne, error_of));
  }

  void report(const Layers& all) const {
    const auto count = [](const Layers& layers, bool tables) {
      return std::ranges::count(layers, tables, &Layer::is_table);
    };
    const std::string type = !in_blocks_ ? (is_int8() ? "int8" : "fp16")
                                         : format("int{}{} in blocks of {}", blocks_.bits,
                                                  eight_bits_.empty() ? "" : " or int8", blocks_.size);
    std::string& line =
        notes_.emplace_back(format("{} of {} layers became {}", count(layers_, false), count(all, false), type));
    if (count(all, true) > 0) line += format(", and {} of {} tables", count(layers_, true), count(all, true));
    if (in_blocks_ && blocks_.accuracy_level != 0)
      notes_.emplace_back("a CPU rounds their operands to int8, block by block; --accuracy-level 0 keeps float32");
    if (is_int8() && !in_blocks_ && reduces_range_ && !settings_.reduces_range)
      notes_.emplace_back("the weights have a reduced range, because this processor has no VNNI");
    if (!settings_.samples && !layers_.empty())
      notes_.emplace_back(
          "what that costs is not known; --verify FILE measures it, and spares the layers that cost most");
  }

  const onnx::Model& model_;
  const ModelSource& source_;
  const Settings& settings_;
  Names& notes_;
  bool in_blocks_;
  BlockSettings blocks_;
  bool reduces_range_;
  Layers layers_;       // that are still to be lowered
  NameSet eight_bits_;  // those of them for which 4 are too few
  Calibrations calibrations_;
};

}  // namespace

void change_precision(onnx::Model& model, const ModelSource& source, const Settings& settings, Names& notes) {
  constexpr std::array kReals{DType::f64, DType::bf16, DType::f16};
  make_float32(model, std::span(kReals).first(settings.precision == DType::f16 ? 2 : 3));
  if (settings.blocks) {
    fuse_transposed_weights(model);
  } else if (settings.precision == DType::i8 && settings.calibrates) {
    model = with_affine_steps_folded(model);
  }
  if (settings.precision != DType::f32) model = Lowering(model, source, settings, notes).run();
}

}  // namespace cntk::converter
