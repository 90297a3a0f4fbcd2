#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/cntk/translate_onnx.h"
#include "functions/cycles.h"
#include "functions/networks.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

VariablePtr input_of(const NetworkNode& node) {
  const Attributes& attributes = node.attributes;
  Ints shape(attributes.ints("shape").rbegin(), attributes.ints("shape").rend());
  for (int64_t& size : shape) size = size > 0 ? size : kFree;
  DynamicAxes axes{attributes.flag("batch") || attributes.has("axis"), attributes.text_or("axis", "")};
  if (attributes.has("axis") && axes.sequence.empty()) axes.sequence = kDefaultSequenceAxis;
  if (attributes.flag("placeholder"))
    return make_placeholder(shape == Ints{kFree} ? VariableType{} : VariableType{.shape = shape, .axes = axes},
                            node.name);
  const VariablePtr input =
      make_input({shape, attributes.dtype("dtype"), axes, attributes.flag("sparse"), attributes.flag("needs_gradient")},
                 node.name);
  if (attributes.has("named_sizes")) input->named_sizes = attributes.shape("named_sizes");
  return input;
}

VariablePtr parameter_of(const NetworkNode& node) {
  const double rate = node.attributes.flag("learnable") ? node.attributes.real_or("rate", 1) : 0;
  const VariablePtr leaf =
      make_leaf(rate != 0 ? Variable::Kind::parameter : Variable::Kind::constant,
                node.attributes.tensor("value").converted(computed_as(node.attributes.dtype("dtype"))), node.name);
  leaf->type.dtype = node.attributes.dtype("dtype");
  leaf->rate = rate != 0 ? rate : 1;
  return leaf;
}

class Unflattener {
 public:
  Unflattener(const Network& network, const UserFactory& factory) : network_(network), factory_(factory) {
    for (int i = 0; i < std::ssize(network.nodes); ++i) {
      if (!is_leaf(i)) siblings_[function_key(i)].push_back(i);
    }
    for (auto& [uid, nodes] : siblings_) std::ranges::sort(nodes, {}, [&](int index) { return position_of(index); });
  }

  FunctionPtr build() {
    std::vector<int> roots = network_.roots;
    for (const char* tag : {"criterion", "evaluation", "output"}) {
      for (const int node : network_.tagged(tag)) {
        if (std::ranges::count(roots, node) == 0) roots.push_back(node);
      }
    }
    if (roots.empty()) fail("the model has no outputs");
    Level top;
    const FunctionPtr root = build_graph(roots, top);
    if (waits_for_user_code_) revive(root);
    infer_types(functions_behind(root->outputs()), true);
    return root;
  }

 private:
  /// The top of the graph, or the body of a block.
  struct Level {
    Level* outer = nullptr;
    Function* block = nullptr;
    VariableList formals;
    std::map<int, VariablePtr> variables;
    std::map<std::string, FunctionPtr> functions;
    std::deque<std::pair<int, FunctionPtr>> unconnected;
  };

  const NetworkNode& node(int index) const { return network_.nodes[index]; }
  bool is_leaf(int index) const { return node(index).operation == "Input" || node(index).operation == "Parameter"; }
  size_t position_of(int index) const {
    return std::clamp<int64_t>(node(index).attributes.integer_or("output", 0), 0, 1023);
  }

  std::string function_uid(int index) const {
    const std::string& uid = node(index).uid;
    const std::string suffix = format("_Output_{}", position_of(index));
    return uid.ends_with(suffix) ? uid.substr(0, uid.size() - suffix.size()) : uid;
  }

  /// ONNX's names are a file's own, and two files may have the same.
  std::string function_key(int index) const {
    const NetworkNode& source = node(index);
    if (!is_onnx(source.operation)) return function_uid(index);
    const Tensor& part = source.attributes.tensor("onnx");
    return function_uid(index) + to_string(Ints(source.inputs.begin(), source.inputs.end())) +
           std::to_string(std::hash<std::string_view>{}({part.data<char>(), part.bytes()}));
  }

  VariablePtr leaf_for(int index) {
    VariablePtr& leaf = leaves_[index];
    if (leaf) return leaf;
    leaf = node(index).operation == "Input" ? input_of(node(index)) : parameter_of(node(index));
    leaf->uid = node(index).uid;
    return leaf;
  }

  VariablePtr variable_for(int index, Level& level) {
    if (node(index).operation == "Parameter") return leaf_for(index);
    VariablePtr& variable = level.variables[index];
    if (variable) return variable;
    if (level.outer != nullptr && (is_leaf(index) || !node(index).in_block)) {
      level.block->operands.push_back(variable_for(index, *level.outer));
      return variable = level.formals.emplace_back(make_placeholder({}, node(index).name));
    }
    if (is_leaf(index)) return variable = leaf_for(index);

    const NetworkNode& source = node(index);
    const std::string uid = function_uid(index);
    FunctionPtr& function = level.functions[function_key(index)];
    if (!function) {
      const bool is_block = source.operation == "NoOp" && source.attributes.has("block") && source.inputs.size() == 1;
      function = std::make_shared<Function>(is_block && level.outer == nullptr ? "Block" : source.operation,
                                            VariableList{}, source.attributes, source.name, uid);
      level.unconnected.emplace_back(index, function);
      waits_for_user_code_ |= source.operation == "Foreign" && factory_;
    }
    // The outputs of an inner block are aliases, each of its own operand.
    if (function->operation == "NoOp" && !function->results.empty()) {
      function = std::make_shared<Function>("NoOp", VariableList{}, source.attributes, source.name, uid);
      level.unconnected.emplace_back(index, function);
    }
    const std::vector<int>& siblings = siblings_.at(function_key(index));
    const size_t position = function->operation == "NoOp"    ? 0
                            : function->operation == "Block" ? std::ranges::find(siblings, index) - siblings.begin()
                                                             : position_of(index);
    function->add_results(position + 1);
    if (is_onnx(source.operation)) {
      function->add_results(position_of(siblings.back()) + 1);
      function->name = node(siblings[0]).name;
      for (const int sibling : siblings) function->results[position_of(sibling)].name = node(sibling).name;
    }
    variable = function->outputs()[position];
    variable->uid = source.uid;
    if (source.shape_hint && std::ranges::all_of(*source.shape_hint, [](int64_t size) { return size > 0; }))
      variable->type.shape = Ints(source.shape_hint->rbegin(), source.shape_hint->rend());
    return variable;
  }

  FunctionPtr build_graph(const std::vector<int>& roots, Level& level) {
    VariableList outputs;
    for (const int root : roots) outputs.push_back(variable_for(root, level));
    for (; !level.unconnected.empty(); level.unconnected.pop_front()) {
      const auto [index, function] = level.unconnected.front();
      if (function->operation != "Block") {
        for (const int input : node(index).inputs) function->operands.push_back(variable_for(input, level));
        continue;
      }
      std::vector<int> results;
      for (const int sibling : siblings_.at(function_key(index))) results.push_back(node(sibling).inputs.at(0));
      Level inner{&level, function.get()};
      for (const int judged : node(index).judged) {
        if (!node(judged).in_block) variable_for(judged, inner);
      }
      const FunctionPtr body = build_graph(results, inner);
      function->set_body(body, inner.formals);
    }
    watch_for_cycles(functions_behind(outputs));
    Function* owner = outputs[0]->owner;
    return owner != nullptr && owner->outputs() == outputs ? owner->shared_from_this()
                                                           : make_function("Combine", outputs);
  }

  /// Puts the user's code into each function that a file names. That code expects to see the types of its operands.
  void revive(const FunctionPtr& root) const {
    const std::vector<FunctionPtr> functions = functions_behind(root->outputs());
    for (const FunctionPtr& function : functions) {
      infer_types({function}, true);
      if (function->body) revive(function->body);
      if (function->operation != "Foreign") continue;
      const FunctionPtr made = factory_(function->operands, function->name, function->attributes);
      if (!made) continue;
      function->user = made->user;
      function->attributes = made->attributes;
      function->user->move_to(function);
      infer_types({function}, true);
    }
  }

  const Network& network_;
  const UserFactory& factory_;
  std::map<std::string, std::vector<int>> siblings_;  // the nodes of each function's outputs
  std::map<int, VariablePtr> leaves_;
  bool waits_for_user_code_ = false;
};

}  // namespace

FunctionPtr to_function(const Network& network, const UserFactory& factory) {
  return Unflattener(network, factory).build();
}

}  // namespace cntk::functions
