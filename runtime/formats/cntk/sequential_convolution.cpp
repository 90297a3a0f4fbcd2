// CNTK convolves along time by padding the batch to its longest sequence, so its results depend on the batch. We run
// the same nodes on each window of frames instead, with the window as the whole time axis.
#include <algorithm>

#include "formats/cntk/geometry.h"
#include "formats/cntk/translation.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// The nodes from an UnpackSequence to `last`, if they are one convolution and changes of shape.
std::vector<const NetworkNode*> find_chain(const Translator& translator, int last) {
  std::vector<const NetworkNode*> chain{&translator.behind(last)};
  int convolutions = 0;
  while (chain.back()->operation != "UnpackSequence") {
    const NetworkNode& node = *chain.back();
    if (node.operation == "Convolution") {
      ++convolutions;
    } else if (node.operation != "Reshape" && node.operation != "TransposeAxes") {
      return {};
    }
    chain.push_back(&translator.behind(node.inputs.back()));
  }
  std::ranges::reverse(chain);
  return convolutions == 1 ? chain : std::vector<const NetworkNode*>{};
}

Ints column_major(Ints values) {
  std::ranges::reverse(values);
  return values;
}

}  // namespace

std::optional<Variable> sequential_convolution(const TranslateContext& context) {
  Translator& translator = context.translator;
  if (context.operands.size() != 2 || translator.behind(context.node.inputs[1]).operation != "ConvolutionSequenceShape")
    return std::nullopt;
  const std::vector<const NetworkNode*> chain = find_chain(translator, context.node.inputs[0]);
  if (chain.empty()) return std::nullopt;

  const NetworkNode* original = *std::ranges::find(chain, "Convolution", &NetworkNode::operation);
  const Variable& weights = translator.variables[original->inputs[0]];
  const Sequences x = translator.variables[chain[0]->inputs[0]].sequences();
  const Shape sample = translator.variables[original->inputs[1]].sample();
  const size_t time = std::ranges::find(sample, Dim::symbol(translator.symbol_for(x.axis.offsets))) - sample.begin();
  if (time == sample.size()) return std::nullopt;

  Ints kernel = column_major(evaluate(weights.sample(), {}));
  kernel.resize(sample.size(), 1);
  Geometry geometry(original->attributes, kernel, sample, true);
  SequenceWindow window{geometry.kernel[time], geometry.strides[time], geometry.dilations[time]};
  if (geometry.automatic[time] != 0) {
    window.padding = SequenceWindow::Padding::centered;
  } else if (geometry.upper[time] == 0 && geometry.lower[time] == (window.kernel - 1) * window.dilation) {
    window.padding = SequenceWindow::Padding::causal;
  } else if (geometry.upper[time] != 0 || geometry.lower[time] != 0) {
    return std::nullopt;
  }

  NetworkNode within_window = *original;
  geometry.dilations[time] = 1;
  geometry.automatic[time] = geometry.lower[time] = 0;
  within_window.attributes.set("dilation", column_major(geometry.dilations));
  within_window.attributes.set("autoPadding", column_major(geometry.automatic));
  within_window.attributes.set("lowerPad", column_major(geometry.lower));

  const Sequences windows = sliding_windows(x, window, translator.new_symbol());
  Variable result{windows.frames, Variable::Axes::batch};
  for (const NetworkNode* node : std::span(chain).subspan(1)) {
    result = node == original ? translator.translate(within_window, {weights, result})
                              : translator.translate(*node, {result});
  }
  return Variable::of({squeeze(result.value, 1), windows.axis});
}

}  // namespace cntk
