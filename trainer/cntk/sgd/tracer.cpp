#include "sgd/tracer.h"

#include "base/text.h"
#include "converter/network_edits.h"
#include "sgd/models.h"

namespace cntk::sgd {
namespace {

/// "z = Plus (a, b)".
std::string prototype(const Network& network, const NetworkNode& node) {
  std::vector<std::string> operands;
  for (const int input : node.inputs) operands.push_back(network.nodes[input].shown_name());
  return format("{} = {} ({})", node.shown_name(), node.operation, join(operands));
}

}  // namespace

Tracer::Tracer(const Config& section)
    : lists_{{"real", section.find("traceNodeNamesReal")},
             {"category", section.find("traceNodeNamesCategory")},
             {"sparse", section.find("traceNodeNamesSparse")}} {}

std::vector<int> Tracer::attach(const Network& network, const std::vector<int>& roots) {
  constexpr int64_t kUsualFirst = 10;
  constexpr int64_t kUsualFrequency = 100;
  traced_.clear();
  std::vector<int> nodes;
  for (const int index : converter::in_order(network, roots)) {
    const NetworkNode& node = network.nodes[index];
    if (node.operation != "Trace") continue;
    const Attributes& attributes = node.attributes;
    nodes.push_back(index);
    traced_.push_back({attributes.text_or("say", ""), prototype(network, network.nodes[node.inputs.at(0)]),
                       node.shown_name(), ValueFormat(attributes), attributes.integer_or("logFirst", kUsualFirst),
                       attributes.integer_or("logFrequency", kUsualFrequency), attributes.flag("logGradientToo")});
  }
  for (const auto& [type, names] : lists_) {
    for (const int index : nodes_named(network, names)) {
      const NetworkNode& node = network.nodes[index];
      nodes.push_back(index);
      traced_.push_back(
          {"", prototype(network, node), node.shown_name(), ValueFormat(Attributes{{"type", type}}), 0, 1});
    }
  }
  if (nodes.empty()) return nodes;
  const std::vector<Port> ports = graph_of(network, nodes).outputs;
  for (size_t i = 0; i < nodes.size(); ++i) {
    traced_[i].layout = ports[i].layout;
    traced_[i].format.load_labels();
  }
  return nodes;
}

void Tracer::log(const Fetch& value_of, const Fetch& gradient_of, Log& log) {
  for (size_t i = 0; i < traced_.size(); ++i) {
    const Traced& traced = traced_[i];
    if (minibatches_ == 0) log.write(traced.format.prologue(traced.name));
    if (minibatches_ >= traced.first && (traced.frequency <= 0 || minibatches_ % traced.frequency != 0)) continue;
    const auto show = [&](std::string_view what, const TensorView& value) {
      log.write(format("------- Trace[] {} {}--> {}\n{}", traced.say, what, traced.prototype,
                       traced.format.text(value, traced.layout, {traced.name, minibatches_ + 1})));
    };
    show("", value_of(i));
    if (traced.shows_gradient && gradient_of) show("(gradient) ", gradient_of(i));
  }
  ++minibatches_;
}

}  // namespace cntk::sgd
