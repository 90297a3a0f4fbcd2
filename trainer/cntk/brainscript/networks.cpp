#include "brainscript/networks.h"

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "base/text.h"
#include "brainscript/nodes.h"
#include "builder/editing.h"
#include "builder/load.h"

namespace cntk::bs {
namespace {

constexpr std::string_view kListSuffix = "Nodes";

Object make_model(Interpreter& interpreter, const std::vector<int>& roots) {
  Model model{roots, interpreter.builder.behind(roots)};
  for (const int index : model.nodes) {
    const NetworkNode& node = interpreter.builder.node(index);
    if (std::ranges::count(roots, index) != 0) model.names.roots.push_back(static_cast<int>(model.names.nodes.size()));
    model.names.nodes.push_back({.uid = node.uid,
                                 .name = node.name,
                                 .attributes = {{"output", node.attributes.integer_or("output", 0)}},
                                 .in_block = node.in_block});
  }
  return interpreter.make(std::move(model));
}

std::vector<std::string> list_names() {
  std::vector<std::string> names;
  for (const std::string_view tag : kTags) names.push_back(format("{}{}", tag, kListSuffix));
  return names;
}

/// CNTK took evalNodes or criterionNode for an ordinary member, and said nothing.
void warn_if_meant_as_list(Interpreter& interpreter, std::string_view name, const Thunk& thunk, const Object& value) {
  const std::string lowered = lower_case(name);
  const auto is_like = [&](std::string_view tag) {
    constexpr size_t kStem = 4;
    return lowered.starts_with(tag.substr(0, kStem)) &&
           (lowered.ends_with("nodes") || lowered == std::string(tag) + "node");
  };
  const auto* tag = std::ranges::find_if(kTags, is_like);
  if (tag == kTags.end() || !(value.is<NodeId>() || value.is<const Array*>()) || thunk.definition == nullptr) return;
  interpreter.messages.push_back(
      "WARNING: " +
      thunk.definition->describe(format("this tags no nodes; the nearest known key is '{}{}'", *tag, kListSuffix)));
}

/// A network's inputs are in the order in which they were declared, not that in which its criterion asks for them.
void make_inputs(Interpreter& interpreter, const Scope& record) {
  constexpr std::array kInputs{"Input", "SparseInput", "ImageInput", "SparseImageInput"};
  std::vector<std::pair<std::string_view, Thunk*>> inputs;
  for (const auto& member : record.members) {
    const Expr* call = member.second->definition;
    if (call != nullptr && call->kind == Expr::Kind::call && std::ranges::count(kInputs, call->parts[0]->text) != 0)
      inputs.emplace_back(member);
  }
  std::ranges::sort(inputs, {}, [](const auto& input) { return input.second->serial; });
  for (const auto& [name, thunk] : inputs) interpreter.force(thunk, name);
}

CloneParameters clone_parameters(const Call& call) {
  const std::string word = call.text("parameters");
  if (word == "learnable") return CloneParameters::learnable;
  if (word == "constant") return CloneParameters::constant;
  if (word != "shared") call.interpreter.reject(call["parameters"], "'learnable', 'constant' or 'shared'");
  return CloneParameters::shared;
}

}  // namespace

Object network_of(Interpreter& interpreter, const Scope& record) {
  const std::vector<std::string> lists = list_names();
  make_inputs(interpreter, record);
  std::vector<int> roots;
  for (const auto& member : record.members) {
    const std::string_view name = member.first;
    Thunk* thunk = member.second;
    if (std::ranges::count(lists, name) == 0) continue;
    interpreter.on_behalf_of(thunk->definition, [&] {
      for (const Object& node : interpreter.flattened(interpreter.force(thunk, name))) {
        const std::string_view tag = name.substr(0, name.size() - kListSuffix.size());
        interpreter.builder.tag(roots.emplace_back(interpreter.node(node)), std::string(tag));
      }
      return true;
    });
  }
  // As in CNTK, a node that is several members takes the name that sorts last.
  for (const auto& [name, thunk] : record.members) {
    if (std::ranges::count(lists, name) != 0) continue;
    const Object& value = interpreter.force(thunk, name);
    warn_if_meant_as_list(interpreter, name, *thunk, value);
    if (value.is<NodeId>()) interpreter.builder.rename(roots.emplace_back(interpreter.node(value)), std::string(name));
  }
  if (roots.empty()) fail("the network has no nodes");
  return make_model(interpreter, roots);
}

Object member_of_model(const Interpreter& interpreter, const Model& model, const std::string& name) {
  std::string wanted = name;
  for (const int index : model.nodes) {
    const NetworkNode& node = interpreter.builder.node(index);
    if (node.operation == "Input" && node.attributes.text_or("axis", "") == name) return {name};
  }
  if (std::ranges::count(model.names.nodes, name, &NetworkNode::shown_name) == 0) {
    const auto found = std::ranges::find(model.names.nodes, name, [](const NetworkNode& node) {
      std::string spelled = node.shown_name();
      std::ranges::replace_if(spelled, std::not_fn(ascii::is_letter_or_digit), '_');
      return spelled;
    });
    if (found != model.names.nodes.end()) wanted = found->shown_name();
  }
  return {NodeId{model.nodes[find_node(model.names, wanted)]}};
}

Object computation_network(const Call& call) {
  return network_of(call.interpreter, call.interpreter.record(call["r"]));
}

Object load_model(const Call& call) {
  Interpreter& interpreter = call.interpreter;
  const std::string given = portable_path(call.text("pathName"));
  const std::string path = locate_file(interpreter, given);
  return make_model(interpreter, interpreter.builder.add_network(read_network(path.empty() ? given : path),
                                                                 interpreter.origin(nullptr).place));
}

Object clone_function(const Call& call) {
  Interpreter& interpreter = call.interpreter;
  const CloneParameters parameters = clone_parameters(call);
  Function clone{.name = "CloneFunction", .blame = interpreter.blame()};
  std::vector<int> inputs;
  for (const Object& input : call.all("inputNodes")) {
    clone.parameters.push_back(interpreter.keep(format("input_{}", inputs.size())));
    inputs.push_back(interpreter.node(input));
  }
  const Object& given = call["outputNodes"];
  const Members members = given.is<const Scope*>() ? interpreter.record(given).members : Members{};
  std::vector<int> outputs;
  for (const auto& [name, thunk] : members) outputs.push_back(interpreter.node(interpreter.force(thunk, name)));
  if (members.empty()) outputs.push_back(interpreter.node(given));

  clone.body = [=, &interpreter, names = clone.parameters](const Members& arguments, const Path* path) {
    std::map<int, int> bound;
    for (size_t i = 0; i < inputs.size(); ++i)
      bound[inputs[i]] =
          as_node(interpreter, interpreter.force(arguments.at(names[i])), interpreter.extend(path, names[i]));
    const std::vector<int> results =
        cntk::clone_function(interpreter.builder, bound, outputs, parameters, interpreter.origin(path));
    if (members.empty()) return Object{NodeId{results[0]}};
    Scope record{nullptr};
    auto result = results.begin();
    for (const auto& [name, thunk] : members) record.members[name] = interpreter.ready({NodeId{*result++}});
    return interpreter.make(std::move(record));
  };
  return interpreter.make(std::move(clone));
}

Object edit_model(const Call& call) {
  Interpreter& interpreter = call.interpreter;
  const Model& model = interpreter.model(call["inputModel"]);
  const std::vector<Object> edits = call.all("editFunctions");
  std::map<int, int> replacements;
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    const int node = model.nodes[i];
    const Path* path = interpreter.extend(nullptr, model.names.nodes[i].shown_name());
    for (const Object& edit : edits) {
      const Object result =
          interpreter.apply(interpreter.function(edit), {interpreter.ready({NodeId{node}})}, {}, path);
      if (const int replacement = as_node(interpreter, result, path); replacement != node) {
        replacements[node] = replacement;
        break;
      }
    }
  }
  if (replacements.empty() && !edits.empty() && interpreter.blame() != nullptr)
    interpreter.messages.push_back("WARNING: " + interpreter.blame()->describe("the edits match no node"));
  std::vector<int> roots = interpreter.flag(call["keepRoots"]) ? model.roots : std::vector<int>{};
  for (const Object& root : call.all("additionalRoots")) roots.push_back(interpreter.node(root));
  return make_model(interpreter, replace_links(interpreter.builder, model.nodes, roots, replacements));
}

}  // namespace cntk::bs
