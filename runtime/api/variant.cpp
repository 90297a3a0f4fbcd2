#include "api/variant.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/measuring.h"
#include "ops/strided_map.h"

namespace cntk {

Signature::Signature(const ModelGraph& model, std::vector<size_t> places) : assumptions_(assumptions_of(model.graph)) {
  for (const Port& port : model.inputs) {
    Input input{port.name, places.at(inputs_.size()), port.layout == Layout::sequence};
    for (const Dim& size : port.type.shape) {
      input.extents.push_back(size.is_constant() ? size.constant() : -1);
      input.symbols.push_back(size.is_constant() ? "" : size.to_string());
    }
    if (port.sparse_starts >= 0) input.entries = model.graph.inputs[port.position].dim(0).to_string();
    inputs_.push_back(std::move(input));
  }
}

bool Signature::bind(std::span<const Feed> feeds, Sizes& sizes, std::string* clash) const {
  if (std::ranges::count(feeds, true, &Feed::is_set) != std::ssize(inputs_)) return false;
  const auto take = [&](const Input& input, std::string_view symbol, int64_t size) {
    if (!sizes.has(symbol)) sizes.set(symbol, size);
    if (sizes.get(symbol) == size) return true;
    if (clash != nullptr) {
      *clash = format("the input {} has {} {}, but an earlier input has {}", quote(input.name), size,
                      symbol == kBatch ? "sequences" : "along " + quote(symbol), sizes.get(symbol));
    }
    return false;
  };
  const auto fits = [](int64_t given, int64_t own) { return own < 0 || own == given; };
  for (const Input& input : inputs_) {
    if (input.place >= feeds.size()) return false;
    const Feed& feed = feeds[input.place];
    if (!feed.is_set || feed.is_sparse == input.entries.empty() ||
        !std::ranges::equal(feed.extents, input.extents, fits))
      return false;
    if (input.is_sequence && !take(input, kBatch, std::ssize(feed.sequence_starts) - 1)) return false;
    for (size_t axis = 0; axis < feed.extents.size(); ++axis) {
      if (input.extents[axis] < 0 && !take(input, input.symbols[axis], feed.extents[axis])) return false;
    }
    if (feed.is_sparse && !take(input, input.entries, feed.entries)) return false;
  }
  return std::ranges::none_of(assumptions_, [&](const Assumption& each) { return each.is_broken(sizes); });
}

const Assumption* Signature::find_broken(const Sizes& sizes, Sizes& measured) const {
  std::vector<std::string> symbols;
  for (const Assumption& assumption : assumptions_) {
    assumption.size.collect_symbols(symbols);
    if (!assumption.is_broken(sizes)) continue;
    for (const Input& input : inputs_) {
      for (const std::string& own : input.symbols) std::erase(symbols, own);
    }
    for (const std::string& symbol : symbols) {
      if (sizes.has(symbol)) measured.set(symbol, sizes.get(symbol));
    }
    return &assumption;
  }
  return nullptr;
}

bool Signature::has_open_sizes() const {
  return std::ranges::any_of(inputs_, [](const Input& input) { return std::ranges::count(input.extents, -1) != 0; });
}

Variant::Variant(plan::Variant optimised, std::vector<size_t> places, const Device& device)
    : description(std::move(optimised.model)),
      signature(description, std::move(places)),
      program(description.graph, device, optimised.packed) {
  const std::optional<CacheLayout> layout = CacheLayout::of(description);
  if (!layout) return;
  cache = std::make_unique<CacheLayout>(*layout);
  presents.assign(description.graph.outputs.size(), -1);
  for (int i = 0; i < std::ssize(cache->parts); ++i)
    presents[description.outputs.at(cache->parts[i].present).position] = i;
}

void check_sizes(const Graph& graph, const Sizes& sizes) {
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    std::vector<std::string> symbols;
    collect_symbols(*node, symbols);
    if (symbols.empty() || !std::ranges::all_of(symbols, [&](const std::string& name) { return sizes.has(name); }))
      continue;
    with_context("node " + node->label(), [&] {
      const Call call(*node, sizes);
      if (node->operation().maps != nullptr) node->operation().maps(call);
    });
  }
}

}  // namespace cntk
