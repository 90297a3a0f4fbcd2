#include "ndl/edited_model.h"

#include <algorithm>

#include "base/text.h"
#include "builder/load.h"

namespace cntk::ndl {

std::optional<std::string> wildcard_part(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return same_name(pattern, name) ? std::optional<std::string>("") : std::nullopt;
  const size_t tail = pattern.size() - star - 1;
  if (name.size() < star + tail || !same_name(name.substr(0, star), pattern.substr(0, star)) ||
      !same_name(name.substr(name.size() - tail), pattern.substr(star + 1))) {
    return std::nullopt;
  }
  return std::string(name.substr(star, name.size() - star - tail));
}

EditedModel::EditedModel(NetworkBuilder& builder, std::vector<std::string>& warnings, const Script& macros)
    : builder_(builder), evaluator_(builder, warnings, [this](const std::string& name) { return find(name); }) {
  evaluator_.define_macros(macros);
}

void EditedModel::load(const std::string& path, const SourcePlace& place) {
  const Network network = read_network(path);
  const int first = builder_.size();
  nodes_ = builder_.add_network(network, place);
  // Those that are tagged stay first, because their order is that of the tags.
  for (int node = first; node < builder_.size(); ++node) nodes_.push_back(node);
  std::set<int> seen;
  std::erase_if(nodes_, [&](int node) { return !seen.insert(node).second; });
}

void EditedModel::run(const Script& script) {
  const int first = builder_.size();
  std::vector<int> nodes = evaluator_.run(script);
  for (int node = first; node < builder_.size(); ++node) nodes.push_back(node);
  for (const int node : nodes) {
    if (std::ranges::count(nodes_, node) != 0) continue;
    // Each edit counts its unnamed nodes from 1.
    while (builder_.node(node).name.find("unnamed") != std::string::npos && find(builder_.node(node).name))
      builder_.rename(node, "_" + builder_.node(node).name);
    add(node);
  }
}

std::vector<int> EditedModel::matching(const std::string& pattern) const {
  // SimpleNetworkBuilder puts a * in its names.
  if (const std::optional<int> exact = find(pattern)) return {*exact};
  std::vector<int> found;
  std::ranges::copy_if(nodes_, std::back_inserter(found),
                       [&](int node) { return wildcard_part(pattern, builder_.node(node).shown_name()).has_value(); });
  return found;
}

std::optional<int> EditedModel::find(const std::string& name) const {
  auto found = std::ranges::find(nodes_, name, [&](int node) { return builder_.node(node).uid; });
  if (found == nodes_.end())
    found = std::ranges::find_if(nodes_, [&](int node) { return same_name(builder_.node(node).shown_name(), name); });
  return found == nodes_.end() ? std::nullopt : std::optional(*found);
}

std::vector<int> EditedModel::at(const std::string& pattern) const {
  std::vector<int> found = matching(pattern);
  if (!found.empty()) return found;
  std::vector<std::string> names;
  for (const int node : nodes_) names.push_back(builder_.node(node).shown_name());
  fail("there is no node {}; the nearest names are {}", quote(pattern), nearest_names(pattern, names));
}

void EditedModel::add(int node) {
  if (find(builder_.node(node).uid)) fail("the model already has a node {}", quote(builder_.node(node).uid));
  nodes_.push_back(node);
}

void EditedModel::rename(int node, const std::string& name) {
  if (find(name).value_or(node) != node) fail("the model already has a node {}", quote(name));
  builder_.rename(node, name);
}

Network EditedModel::finish() const {
  if (nodes_.empty()) fail("the model has no nodes");
  const std::set<int> members(nodes_.begin(), nodes_.end());
  for (const int node : nodes_) {
    for (const int input : builder_.node(node).inputs) {
      if (members.contains(input)) continue;
      fail("{} still reads {}, which is not in the model", quote(builder_.node(node).shown_name()),
           quote(builder_.node(input).shown_name()));
    }
  }
  return builder_.finish(nodes_).network;
}

}  // namespace cntk::ndl
