// LSTM, GRU and RNN.
#include <algorithm>
#include <array>
#include <deque>
#include <sstream>

#include "base/ascii.h"
#include "base/text.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/recurrent.h"

namespace cntk::onnx {
namespace {

using Cell = RecurrentLayer::Cell;

/// Hands out a node's activations in turn. Each takes the next alpha and beta if it has such a setting.
class Activations {
 public:
  explicit Activations(const ImportContext& context)
      : site_(context), names_(context.attributes.text_or("activations", "")) {
    for (const double alpha : context.reals("activation_alpha")) alphas_.push_back(alpha);
    for (const double beta : context.reals("activation_beta")) betas_.push_back(beta);
  }

  RecurrentLayer::Activation next(std::string_view absent, bool is_clipped) {
    std::string name(absent);
    names_ >> name;
    const Import& entry = *find_import(operation_named(name));
    Attributes settings;
    for (const auto& [setting, numbers] : {std::pair{"alpha", &alphas_}, {"beta", &betas_}}) {
      if (entry.attributes.find(setting) == std::string_view::npos || numbers->empty()) continue;
      settings.set(setting, numbers->front());
      numbers->pop_front();
    }
    const double bound = is_clipped ? site_.real("clip", 0) : 0;
    return [&context = site_, &entry, settings, bound](const Value& x) {
      return context.apply(entry.operation, {bound > 0 ? clamp(x, -bound, bound) : x}, settings)[0];
    };
  }

 private:
  /// Exporters differ in their capitals.
  static std::string_view operation_named(const std::string& name) {
    for (const std::string_view known : {"Affine", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "ScaledTanh", "Sigmoid",
                                         "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}) {
      if (std::ranges::equal(name, known, {}, ascii::to_lower, ascii::to_lower)) return known;
    }
    refuse("the attribute 'activations' has {}, which is not supported", quote(name));
  }

  const ImportContext& site_;
  std::istringstream names_;
  std::deque<double> alphas_, betas_;
};

/// One direction of a node.
RecurrentLayer layer_of(const ImportContext& context, RecurrentLayer layer, int64_t direction,
                        Activations& activations) {
  const Dim hidden = context[2].dim(2);
  const auto own = [&](size_t input) { return item(context[input], 0, direction); };
  const auto reordered = [&](const Value& stacked, const Ints& order) {
    Values parts;
    for (const int64_t gate : order) parts.push_back(slice(stacked, 0, hidden * gate, hidden));
    return concat(parts, 0);
  };
  const Ints order = layer.cell == Cell::lstm ? Ints{0, 2, 3, 1} : layer.cell == Cell::gru ? Ints{1, 0, 2} : Ints{0};
  const Dim width = hidden * layer.gates();
  const Value biases = context.given(3) ? own(3) : zeros(context[0].dtype(), {2 * width.constant()});
  layer.input_weights = transpose(reordered(own(1), order), {1, 0});
  layer.state_weights = transpose(reordered(own(2), order), {1, 0});
  layer.input_bias = reordered(biases, order);
  layer.state_bias = reordered(slice(biases, 0, width, width), order);
  if (context.given(7)) layer.peepholes = reshape(reordered(own(7), {0, 2, 1}), {3, hidden});
  for (const size_t input : {5, 6})
    layer.initial.push_back(context.given(input) ? item(context[input], context.flag("layout") ? 1 : 0, direction)
                                                 : Value{});

  if (layer.cell != Cell::plain) layer.gate = activations.next("Sigmoid", true);
  layer.candidate = activations.next("Tanh", true);
  if (layer.cell == Cell::lstm) layer.output = activations.next("Tanh", false);
  return layer;
}

Values recurrent(const ImportContext& context, Cell cell) {
  expect_rank(context[0].type(), 3, "the input");
  const bool is_batch_first = context.flag("layout");
  const Value padded = is_batch_first ? context[0] : move_axis(context[0], 1, 0);
  const Dim& batch = padded.dim(0);
  const Dim& time = padded.dim(1);
  const Value lengths = context.given(4) ? checked_index(context[4], time + 1, false) : Value{};
  const SequenceAxis axis = lengths ? axis_from_lengths(lengths, context.new_symbol()) : uniform_axis(batch, time);
  if (lengths) context.keep(axis.offsets);
  const Sequences x{pack(padded, axis), axis};

  const std::string direction = context.choice("direction", {"forward", "reverse", "bidirectional"});
  Activations activations(context);
  std::vector<Values> parts;
  for (int64_t i = 0; i < (direction == "bidirectional" ? 2 : 1); ++i) {
    const RecurrentLayer settings{.cell = cell,
                                  .reverse = direction == "reverse" || i == 1,
                                  .couples_gates = context.flag("input_forget"),
                                  .reset_after_product = context.flag("linear_before_reset")};
    Values results = recur(x, layer_of(context, settings, i, activations));
    if (lengths) {
      const Value starts = unsqueeze(slice(axis.offsets, 0, 0, batch), 1);
      results[0] = gather(results[0], select(less(iota(time), unsqueeze(lengths, 1)), starts + iota(time), -1));
    }
    results[0] = reshape(results[0], {batch, time, context[2].dim(2)});
    if (!is_batch_first) results[0] = move_axis(results[0], 0, 1);
    parts.resize(results.size());
    for (size_t k = 0; k < results.size(); ++k) parts[k].push_back(results[k]);
  }
  Values outputs;
  for (const Values& directions : parts)
    outputs.push_back(stack(directions, (outputs.empty() ? 1 : 0) + (is_batch_first ? 1 : 0)));
  return outputs;
}

constexpr auto kImports = std::to_array<Import>({
    {"GRU", [](const ImportContext& s) { return recurrent(s, Cell::gru); },
     "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence "
     "linear_before_reset"},
    {"LSTM", [](const ImportContext& s) { return recurrent(s, Cell::lstm); },
     "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence input_forget"},
    {"RNN", [](const ImportContext& s) { return recurrent(s, Cell::plain); },
     "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence"},
});

}  // namespace

std::span<const Import> recurrent_imports() { return kImports; }

}  // namespace cntk::onnx
