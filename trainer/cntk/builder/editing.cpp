#include "builder/editing.h"

#include <algorithm>

#include "base/text.h"

namespace cntk {
namespace {

/// `sources`, and those of `nodes` that are computed from them.
std::set<int> with_dependents(const NetworkBuilder& builder, const std::vector<int>& nodes, std::vector<int> sources) {
  std::multimap<int, int> readers;
  for (const int node : nodes) {
    for (const int input : builder.node(node).inputs) readers.emplace(input, node);
  }
  std::set<int> reached;
  while (!sources.empty()) {
    const int node = sources.back();
    sources.pop_back();
    if (!reached.insert(node).second) continue;
    for (auto [reader, end] = readers.equal_range(node); reader != end; ++reader) sources.push_back(reader->second);
  }
  return reached;
}

int mapped(const std::map<int, int>& map, int node) { return map.contains(node) ? map.at(node) : node; }

}  // namespace

std::vector<int> clone_function(NetworkBuilder& builder, const std::map<int, int>& arguments,
                                const std::vector<int>& outputs, CloneParameters parameters, const Origin& origin) {
  std::set<int> inputs;
  for (const auto& [input, argument] : arguments) inputs.insert(input);
  const std::vector<int> nodes = builder.behind(outputs, inputs);
  for (const int input : inputs) {
    if (std::ranges::count(nodes, input) == 0)
      fail("no output of the function depends on its input {}", quote(builder.node(input).shown_name()));
  }
  std::vector<int> sources(inputs.begin(), inputs.end());
  std::ranges::copy_if(nodes, std::back_inserter(sources), [&](int node) {
    return parameters != CloneParameters::shared && builder.node(node).operation == "Parameter";
  });

  std::map<int, int> copies = arguments;
  std::vector<int> made;
  for (const int node : with_dependents(builder, nodes, sources)) {
    if (inputs.contains(node)) continue;
    made.push_back(copies[node] =
                       builder.add_copy(node, {origin.name + "." + builder.node(node).shown_name(), origin.place}));
  }
  for (const int copy : made) {
    builder.relink(copy, [&](int link) { return mapped(copies, link); });
    if (parameters == CloneParameters::constant) builder.freeze(copy);
  }
  std::vector<int> results;
  for (const int output : outputs) results.push_back(mapped(copies, output));
  return results;
}

std::vector<int> replace_links(NetworkBuilder& builder, const std::vector<int>& model, const std::vector<int>& roots,
                               const std::map<int, int>& replacements) {
  std::vector<int> ends;
  for (const auto& [old, replacement] : replacements) ends.push_back(replacement);
  const std::set<int> original(model.begin(), model.end());
  std::set<int> inserted;
  for (const int node : builder.behind(ends, original)) {
    if (!original.contains(node)) inserted.insert(node);
  }
  ends.insert(ends.end(), roots.begin(), roots.end());
  const std::vector<int> nodes = builder.behind(ends);

  std::vector<int> changed;
  std::ranges::copy_if(nodes, std::back_inserter(changed), [&](int node) {
    return !inserted.contains(node) &&
           std::ranges::any_of(builder.node(node).inputs, [&](int input) { return replacements.contains(input); });
  });
  std::map<int, int> copies;
  for (const int node : with_dependents(builder, nodes, changed)) {
    copies[node] = builder.add_copy(node, {builder.node(node).shown_name(), builder.place(node)});
    for (const std::string& group : builder.tags(node)) builder.tag(copies[node], group);
  }
  for (const auto& [node, copy] : copies) {
    const bool keeps_links = inserted.contains(node);
    builder.relink(copy, [&](int link) { return mapped(copies, keeps_links ? link : mapped(replacements, link)); });
  }
  std::vector<int> results;
  for (const int root : roots) results.push_back(mapped(copies, mapped(replacements, root)));
  return results;
}

}  // namespace cntk
