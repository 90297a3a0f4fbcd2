#include "api/decoder.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/error.h"
#include "ops/attention.h"
#include "ops/measuring.h"

namespace cntk {
namespace {

using enum Decoder::Supplied;

constexpr auto kSuppliedNames = std::to_array<std::pair<std::string_view, Decoder::Supplied>>({
    {"attention_mask", mask},
    {"decoder_attention_mask", mask},
    {"position_ids", positions},
    {"decoder_position_ids", positions},
    {"cache_position", shared_positions},
    {"write_indices", starts},
    {"nonpad_kv_seqlen", ends},
    {"seqlens_k", last_positions},
});

std::optional<Decoder::Supplied> role_of(const Port& port, const std::vector<Port>& all) {
  const auto* found =
      std::ranges::find(kSuppliedNames, port.name, &std::pair<std::string_view, Decoder::Supplied>::first);
  // Beside a decoder's own, the plain name is the encoder's.
  if (found == kSuppliedNames.end() || std::ranges::count(all, "decoder_" + port.name, &Port::name) != 0)
    return std::nullopt;
  return found->second;
}

/// Whether a result depends on these sizes other than through the masks of attention, and the starts, which are
/// checked.
bool depends_on(const std::vector<std::string>& symbols, const ModelGraph& model, const Decoder& decoder,
                int start_output) {
  std::unordered_set<const Node*> dependent;
  const auto is_dependent = [&](const Value& x) { return dependent.contains(x.node.get()); };
  for (const NodePtr& node : sorted_nodes(model.graph.outputs)) {
    if (node->is(op::cache_table) || (start_output >= 0 && node == model.graph.outputs[start_output].node)) continue;
    std::vector<std::string> own;
    collect_symbols(*node, own);
    if (node->attributes().has("cached") ? is_dependent(node->input(0))
                                         : std::ranges::any_of(node->inputs(), is_dependent) ||
                                               std::ranges::find_first_of(own, symbols) != own.end())
      dependent.insert(node.get());
  }
  return std::ranges::any_of(decoder.ports.outputs, [&](const Port& port) {
    return is_dependent(model.graph.outputs[model.outputs[port.position].position]);
  });
}

Port streamed(Port port, size_t index, const CacheLayout& cache) {
  Shape& shape = port.type.shape;
  port.position = static_cast<int>(index);
  if (shape.empty() || (shape[0].is_constant() && shape[0] != cache.batch)) {
    port.layout = Layout::tensor;
  } else if (shape.size() > 1 && shape[1] == cache.new_tokens) {
    port.layout = Layout::sequence;
    shape = Shape{Dim::symbol("frames")} + axes_of(shape, 2);
  } else {
    port.layout = Layout::batch;
    shape[0] = Dim::symbol(std::string(kBatch));
  }
  return port;
}

}  // namespace

Decoder::Decoder(const Variant& variant) {
  const ModelGraph& model = variant.description;
  const CacheLayout& cache = *variant.cache;
  std::vector<std::string> lengths;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (std::ranges::count(cache.parts, i, &CacheLayout::Part::past) != 0) {
      port.type.shape[2].collect_symbols(lengths);
    } else if (const std::optional<Supplied> role = role_of(port, model.inputs)) {
      if (role == mask && port.type.shape.size() != 2)
        refuse("the input '{}' has {} axes, and only a mask of two can be supplied", port.name, port.type.shape.size());
      if (role == mask) port.type.shape[1].collect_symbols(lengths);
      supplied.emplace_back(i, *role);
    } else {
      ports.inputs.push_back(streamed(port, i, cache));
    }
  }
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    if (std::ranges::count(cache.parts, i, &CacheLayout::Part::present) == 0)
      ports.outputs.push_back(streamed(model.outputs[i], i, cache));
  }
  if (std::ranges::count(ports.inputs, Layout::sequence, &Port::layout) == 0)
    refuse("no input is [batch, tokens, ...], with a row for each new token");
  takes_padding = std::ranges::count(supplied, shared_positions, &std::pair<size_t, Supplied>::second) == 0 &&
                  !depends_on(lengths, model, *this, cache.starts);
}

}  // namespace cntk
