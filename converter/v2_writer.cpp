// A file lists variables, and then functions, each after those that it reads. Where a loop makes that impossible, a
// placeholder with the uid of a later function's output stands in for it.
#include "converter/v2_writer.h"

#include <algorithm>
#include <climits>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "converter/network_edits.h"
#include "converter/v2_items.h"
#include "converter/v2_spelling.h"
#include "formats/cntk_v2/codes.h"

namespace cntk::converter {
namespace {

using v2::Dictionary;
using v2::Item;
using v2::Kind;

// Those of CNTK 2.7.
constexpr int kCompositeVersion = 3;
constexpr int kFunctionVersion = 24;
constexpr int kVariableVersion = 1;

constexpr int64_t kUnknownShape = -2;
constexpr int64_t kFree = -3;

bool is_leaf(const NetworkNode& node) { return node.operation == "Input" || node.operation == "Parameter"; }
int64_t position_of(const NetworkNode& node) { return node.attributes.integer_or("output", 0); }

std::string function_uid(const NetworkNode& node) {
  const std::string suffix = format("_Output_{}", position_of(node));
  return node.uid.substr(0, node.uid.size() - (node.uid.ends_with(suffix) ? suffix.size() : 0));
}

void introduce(Dictionary& entity, std::string_view type, int version, std::string_view uid, std::string_view name) {
  put_count(entity, "version", version);
  put_text(entity, "type", type);
  put_text(entity, "uid", uid);
  if (!name.empty()) put_text(entity, "name", name);
}

class Writer {
 public:
  Writer(V2Spelling spelling, const std::vector<int>& roots)
      : nodes_(spelling.network.nodes),
        shapes_(std::move(spelling.shapes)),
        order_(in_order(spelling.network, roots)),
        places_(nodes_.size()) {
    for (int place = 0; place < std::ssize(order_); ++place) {
      const int index = order_[place];
      places_[index] = place;
      if (!is_leaf(nodes_[index])) siblings_[function_uid(nodes_[index])].push_back(index);
    }
    for (auto& [uid, outputs] : siblings_)
      std::ranges::sort(outputs, {}, [&](int index) { return position_of(nodes_[index]); });
    review();
    // Inputs keep their order, and the uids of leaves come before any that must be made up.
    std::vector<int> leaves = order_;
    std::erase_if(leaves, [&](int index) { return !is_leaf(nodes_[index]); });
    std::ranges::sort(leaves);
    for (const int leaf : leaves) add_leaf(leaf);
    Scope top;
    describe_composite(file_, roots, top, roots.size() == 1 ? nodes_[roots[0]].name : "");
  }

  std::string bytes() {
    put_list(file_, "inputs").Swap(&variables_);
    put_list(file_, "primitive_functions").Swap(&functions_);
    if (file_.ByteSizeLong() > INT_MAX) refuse("a model of over 2 GB can't be written as a CNTK V2 file");
    return file_.SerializeAsString();
  }

 private:
  /// The top of the graph, or the body of a block. A node that several blocks share is written in each.
  struct Scope {
    bool is_block = false;
    std::map<std::string, std::string> functions;  // their uids in the file
    std::set<std::string> written;
    std::map<int, std::string> formals;  // the placeholder for each node outside
    std::vector<int> actuals;
  };

  void review() const {
    std::vector<std::string> blocking;
    for (const int index : order_) {
      const NetworkNode& node = nodes_[index];
      std::string what = node.attributes.text_or("what", node.attributes.text_or("plugin_operation", node.operation));
      if (is_leaf(node)) what = format("of the type {}", name_of(node.attributes.dtype("dtype")));
      if (is_leaf(node) ? type_code(node.attributes.dtype("dtype")) == 0
                        : std::ranges::count(v2::kOperations, node.operation) == 0)
        blocking.push_back(format("{} ({})", quote(node.shown_name()), what));
    }
    constexpr size_t kMostShown = 20;
    if (blocking.size() > kMostShown) {
      blocking[kMostShown - 1] = format("and {} more", blocking.size() - kMostShown + 1);
      blocking.resize(kMostShown);
    }
    if (!blocking.empty()) refuse("a CNTK V2 file can't hold these nodes: {}", join(blocking));
  }

  std::string unused(std::string uid) {
    const std::string stem = uid;
    for (size_t copy = uids_.size(); uids_.contains(uid) || uids_.contains(uid + "_Output_0"); ++copy)
      uid = format("{}_{}", stem, copy);
    return *uids_.insert(uid).first;
  }

  Dictionary& add_variable(const std::string& uid, std::string_view name, Kind kind, int type, const Ints& shape,
                           bool is_sparse, bool needs_gradient = false) {
    Dictionary& variable = *add_item(variables_, Item::DICTIONARY).mutable_dictionary();
    introduce(variable, "Variable", kVariableVersion, uid, name);
    put_count(variable, "kind", static_cast<int>(kind));
    put_count(variable, "data_type", type);
    put_shape(variable, "shape", shape);
    put_flag(variable, "is_sparse", is_sparse);
    put_flag(variable, "needs_gradient", needs_gradient || kind == Kind::parameter);
    return variable;
  }

  void add_leaf(int index) {
    const NetworkNode& node = nodes_[index];
    const Attributes& attributes = node.attributes;
    const std::string& uid = leaves_[index] = unused(node.uid);
    const int type = type_code(attributes.dtype("dtype"));
    if (node.operation == "Parameter") {
      const Tensor& value = attributes.tensor("value");
      const bool learns = attributes.flag("learnable") && attributes.real_or("rate", 1) != 0;
      Dictionary& variable = add_variable(uid, node.name, learns ? Kind::parameter : Kind::constant, type,
                                          {value.extents().rbegin(), value.extents().rend()}, false);
      put_list(variable, "dynamic_axis");
      return put_array(variable, "value", value, attributes.dtype("dtype"));
    }
    Ints shape = attributes.ints("shape");
    for (int64_t& size : shape) size = size > 0 ? size : kFree;
    const Kind kind = attributes.flag("placeholder") ? Kind::placeholder : Kind::input;
    if (kind == Kind::placeholder && shape == Ints{kFree}) return add_placeholder(uid, node.name, std::nullopt);
    v2::List& axes = put_list(
        add_variable(uid, node.name, kind, type, shape, attributes.flag("sparse"), attributes.flag("needs_gradient")),
        "dynamic_axis");
    if (attributes.has("axis"))
      add_dynamic_axis(axes, attributes.text("axis").empty() ? "defaultDynamicAxis" : attributes.text("axis"), true);
    if (attributes.has("axis") || attributes.flag("batch")) add_dynamic_axis(axes, "defaultBatchAxis", false);
  }

  /// CNTK infers the rest from what takes its place.
  void add_placeholder(const std::string& uid, std::string_view name, const std::optional<Ints>& shape) {
    Dictionary& variable = add_variable(uid, name, Kind::placeholder, 0, shape.value_or(Ints{kUnknownShape}), false);
    v2::Axis& axis = *add_item(put_list(variable, "dynamic_axis"), Item::AXIS).mutable_axis();
    axis.set_index(INT_MAX - 2);
    axis.set_name("UnknownAxes");
  }

  /// Only the outermost blocks are kept. One inside is opened, as it is in the network.
  bool is_block(int index, const Scope& scope) const {
    const NetworkNode& node = nodes_[index];
    return !scope.is_block && node.operation == "NoOp" && node.attributes.has("block") && node.inputs.size() == 1;
  }

  bool is_outside(int index, const Scope& scope) const {
    const NetworkNode& node = nodes_[index];
    return scope.is_block && node.operation != "Parameter" && (is_leaf(node) || !node.in_block);
  }

  /// The outputs of an inner block are each a function of their own.
  std::string key_of(int index, const Scope& scope) const {
    const NetworkNode& node = nodes_[index];
    return node.operation == "NoOp" && !is_block(index, scope) && position_of(node) > 0 ? node.uid : function_uid(node);
  }

  const std::string& function_of(int index, Scope& scope) {
    std::string& uid = scope.functions[key_of(index, scope)];
    if (uid.empty()) uid = unused(key_of(index, scope));
    return uid;
  }

  std::string variable_of(int index, Scope& scope) {
    const NetworkNode& node = nodes_[index];
    if (is_outside(index, scope)) {
      std::string& formal = scope.formals[index];
      if (formal.empty()) {
        add_placeholder(formal = unused("Placeholder"), node.name, shapes_[index]);
        scope.actuals.push_back(index);
      }
      return formal;
    }
    if (is_leaf(node)) return leaves_.at(index);
    const std::vector<int>& siblings = siblings_.at(function_uid(node));
    const int64_t position = is_block(index, scope)     ? std::ranges::find(siblings, index) - siblings.begin()
                             : node.operation == "NoOp" ? 0
                                                        : position_of(node);
    std::string uid = format("{}_Output_{}", function_of(index, scope), position);
    if (!scope.written.contains(key_of(index, scope)) && uids_.insert(uid).second)
      add_placeholder(uid, node.name, shapes_[index] ? shapes_[index] : node.shape_hint);
    return uid;
  }

  std::vector<std::string> variables_of(const std::vector<int>& nodes, Scope& scope) {
    std::vector<std::string> uids;
    uids.reserve(nodes.size());
    for (const int node : nodes) uids.push_back(variable_of(node, scope));
    return uids;
  }

  /// What each output of a block stands for.
  std::vector<int> results_of(int block) const {
    std::vector<int> results;
    for (const int sibling : siblings_.at(function_uid(nodes_[block]))) results.push_back(nodes_[sibling].inputs.at(0));
    return results;
  }

  /// The nodes behind `roots` that are functions of the scope, in order.
  std::vector<int> members_of(std::vector<int> pending, const Scope& scope) const {
    std::set<int> seen;
    std::vector<int> members;
    while (!pending.empty()) {
      const int index = pending.back();
      pending.pop_back();
      if (is_leaf(nodes_[index]) || is_outside(index, scope) || !seen.insert(index).second) continue;
      members.push_back(index);
      if (!is_block(index, scope)) {
        pending.insert(pending.end(), nodes_[index].inputs.begin(), nodes_[index].inputs.end());
        continue;
      }
      const Scope body{true};
      std::vector<int> read = results_of(index);
      for (const int inner : members_of(read, body))
        read.insert(read.end(), nodes_[inner].inputs.begin(), nodes_[inner].inputs.end());
      std::ranges::copy_if(read, std::back_inserter(pending), [&](int node) { return is_outside(node, body); });
    }
    std::ranges::sort(members, {}, [&](int index) { return places_[index]; });
    return members;
  }

  Dictionary& add_function(const std::string& uid, std::string_view name, std::string_view operation,
                           const std::vector<std::string>& inputs, const Attributes& attributes) {
    Dictionary& function = *add_item(functions_, Item::DICTIONARY).mutable_dictionary();
    introduce(function, "PrimitiveFunction", kFunctionVersion, uid, name);
    put_count(function, "op", std::ranges::find(v2::kOperations, operation) - v2::kOperations.begin());
    put_texts(function, "inputs", inputs);
    put_attributes(put_dictionary(function, "attributes"), operation, attributes);
    return function;
  }

  void add_block(int index, Scope& outer) {
    const NetworkNode& node = nodes_[index];
    Scope body{true};
    Dictionary composite;
    describe_composite(composite, results_of(index), body, "");
    // A criterion's operands are known by their order.
    std::vector<int> actuals = body.actuals;
    std::ranges::stable_sort(actuals, {}, [&](int actual) { return std::ranges::find(node.judged, actual); });
    const std::vector<std::string> arguments = variables_of(actuals, outer);
    Dictionary& block = add_function(function_of(index, outer), node.name, "Block", arguments, node.attributes);
    put_dictionary(block, "block_function_composite").Swap(&composite);
    put_text(block, "block_function_op_name", node.attributes.text("block"));
    put_texts(block, "block_function_composite_arguments_map_keys", variables_of(actuals, body));
    put_texts(block, "block_function_composite_arguments_map_values", arguments);
  }

  bool has_mask(int unpacking) const {
    return position_of(nodes_[siblings_.at(function_uid(nodes_[unpacking])).back()]) > 0;
  }

  /// Writes the functions behind `roots`.
  void describe_composite(Dictionary& composite, const std::vector<int>& roots, Scope& scope, std::string_view name) {
    for (const int index : members_of(roots, scope)) {
      const NetworkNode& node = nodes_[index];
      if (scope.written.contains(key_of(index, scope))) continue;
      if (is_block(index, scope)) {
        add_block(index, scope);
      } else {
        const Attributes attributes = node.operation == "UnpackSequence"
                                          ? node.attributes.with("sequenceUnpackSuppressMaskOutput", !has_mask(index))
                                          : node.attributes;
        const std::vector<std::string> inputs = variables_of(node.inputs, scope);
        // CNTK loses its way among NoOps inside a loop.
        const bool passes =
            node.operation == "NoOp" && node.attributes.has("block") && !is_outside(node.inputs.at(0), scope);
        add_function(function_of(index, scope), node.name, passes ? "Pass" : node.operation, inputs, attributes);
      }
      scope.written.insert(key_of(index, scope));
    }
    const int first = roots.at(0);
    const NetworkNode& node = nodes_[first];
    const bool has_more_outputs = node.operation == "TopK" || (node.operation == "UnpackSequence" && has_mask(first));
    const bool is_function = !is_leaf(node) && !is_outside(first, scope);
    const bool is_whole = is_function && (is_block(first, scope) ? roots == siblings_.at(function_uid(node))
                                                                 : roots.size() == 1 && !has_more_outputs);
    const std::string root = is_whole ? function_of(first, scope) : unused("Combine");
    if (!is_whole) add_function(root, "", "Combine", variables_of(roots, scope), {});
    introduce(composite, "CompositeFunction", kCompositeVersion, unused("CompositeFunction"), name);
    put_text(composite, "root", root);
  }

  std::vector<NetworkNode> nodes_;
  std::vector<std::optional<Ints>> shapes_;
  std::vector<int> order_;
  std::vector<int> places_;                           // of each node in order_
  std::map<std::string, std::vector<int>> siblings_;  // the nodes of each function's outputs
  std::map<int, std::string> leaves_;
  std::set<std::string> uids_;
  v2::List variables_, functions_;
  Dictionary file_;
};

}  // namespace

std::string to_v2(const Network& network, std::vector<std::string>& notes) {
  // CNTK's eval() and ours take the first outputs for the model's own.
  std::vector<int> roots = network.tagged("output");
  for (const std::vector<int>& more : {network.roots, network.tagged("criterion"), network.tagged("evaluation")})
    std::ranges::copy_if(more, std::back_inserter(roots),
                         [&](int node) { return std::ranges::count(roots, node) == 0; });
  if (roots.empty()) fail("the model has no outputs");

  std::string bytes = Writer(spell_for_v2(network, roots), roots).bytes();
  std::vector<std::string> scaled;
  for (const int index : in_order(network, roots)) {
    const NetworkNode& node = network.nodes[index];
    const double rate = node.operation == "Parameter" ? node.attributes.real_or("rate", 1) : 1;
    if (rate != 0 && rate != 1) scaled.push_back(quote(node.shown_name()));
  }
  if (!scaled.empty())
    notes.push_back("a V2 file has no learning rate multipliers, so these have lost theirs: " + join(scaled));
  return bytes;
}

}  // namespace cntk::converter
