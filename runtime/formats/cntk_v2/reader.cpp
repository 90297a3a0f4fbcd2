#include "formats/cntk_v2/reader.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk_v2/codes.h"
#include "formats/cntk_v2/dictionary.h"

namespace cntk::v2 {
namespace {

std::string_view operation_of(const Dictionary& function) {
  if (find(function, "user_defined_state") != nullptr) return "Foreign";
  const auto number = static_cast<uint64_t>(integer_of(at(function, "op")));
  if (number >= kOperations.size()) fail("the file is damaged: CNTK has no operation {}", number);
  return kOperations[number];
}

std::string name_of(const Dictionary& entity) {
  const Item* name = find(entity, "name");
  return name == nullptr ? "" : std::string(name->text());
}

std::string output_uid(std::string_view function, size_t index) { return format("{}_Output_{}", function, index); }

/// Turns the file's flat lists of variables and functions into nodes, starting from the root. A block's output becomes
/// an alias of the node inside that computes it, and its placeholders become the arguments that they stand for.
class Reader {
 public:
  explicit Reader(const Document& document) : document_(document) {
    for (const Item& item : at(document.root(), "inputs").list().items()) {
      variables_.emplace(at(item.dictionary(), "uid").text(), &item.dictionary());
    }
    for (const Item& item : at(document.root(), "primitive_functions").list().items()) {
      const Dictionary& function = item.dictionary();
      functions_.emplace(at(function, "uid").text(), &function);
      if (operation_of(function) != "Block") continue;
      const std::vector<std::string> keys = texts_at(function, "block_function_composite_arguments_map_keys");
      const std::vector<std::string> values = texts_at(function, "block_function_composite_arguments_map_values");
      for (size_t i = 0; i < std::min(keys.size(), values.size()); ++i) arguments_.emplace(keys[i], values[i]);
    }
  }

  Network read() {
    for (const std::string& uid : outputs_of(std::string(at(document_.root(), "root").text())))
      network_.roots.push_back(node_for(uid, false));
    // Breadth first, so that inputs are numbered in a stable order and depth costs no stack.
    for (size_t next = 0; next < network_.nodes.size(); ++next) fill(next);
    if (const int count = add_sample_counts(network_); count > 0) {
      network_.upgrades.push_back(format("batch normalisation gained its count of samples (nodes: {})", count));
    }
    return std::move(network_);
  }

 private:
  const Dictionary& function_called(const std::string& uid) const {
    const auto found = functions_.find(uid);
    if (found == functions_.end()) fail("the file is damaged: it refers to {}, but does not hold it", quote(uid));
    return *found->second;
  }

  std::vector<std::string> outputs_of(const std::string& uid, int depth = 0) const {
    constexpr int kDeepestBlock = 200;
    if (depth > kDeepestBlock) refuse("blocks are nested more than {} deep", kDeepestBlock);
    const Dictionary& function = function_called(uid);
    const std::string_view operation = operation_of(function);
    if (operation == "Combine") return texts_at(function, "inputs");
    size_t count = operation == "TopK" ? 2 : 1;
    if (operation == "Block") count = outputs_of(inner_root(function), depth + 1).size();
    if (operation == "UnpackSequence" &&
        !at(at(function, "attributes").dictionary(), "sequenceUnpackSuppressMaskOutput").flag())
      count = 2;
    std::vector<std::string> uids;
    for (size_t i = 0; i < count; ++i) uids.push_back(output_uid(uid, i));
    return uids;
  }

  static std::string inner_root(const Dictionary& block) {
    return std::string(at(at(block, "block_function_composite").dictionary(), "root").text());
  }

  int node_for(std::string uid, bool in_block) {
    for (size_t steps = 0; arguments_.contains(uid); ++steps) {
      if (steps > arguments_.size()) fail("the file is damaged: the argument {} stands for itself", quote(uid));
      uid = arguments_.at(uid);
    }
    const auto [entry, is_new] = indices_.emplace(uid, static_cast<int>(network_.nodes.size()));
    if (is_new) network_.nodes.push_back({.uid = uid, .in_block = in_block});
    return entry->second;
  }

  void fill(size_t index) {
    NetworkNode node = network_.nodes[index];
    const size_t split = node.uid.rfind("_Output_");
    const auto variable = variables_.find(node.uid);
    const bool is_output =
        split != std::string::npos && node.uid.find_last_not_of("0123456789") == node.uid.find('_', split + 1);
    if (is_output && functions_.contains(node.uid.substr(0, split))) {
      // Where a recurrence was cut for saving, a placeholder has the uid of a function's output.
      if (variable != variables_.end()) node.shape_hint = sizes_of(at(*variable->second, "shape").sizes());
      fill_function(node, function_called(node.uid.substr(0, split)),
                    std::strtoul(node.uid.c_str() + node.uid.rfind('_') + 1, nullptr, 10));
    } else if (variable != variables_.end()) {
      with_context("node " + quote(node.uid), [&] { fill_leaf(node, *variable->second); });
    } else {
      function_called(node.uid);
      fail("the file is damaged: {} is used as a value", quote(node.uid));
    }
    network_.nodes[index] = std::move(node);
  }

  void fill_leaf(NetworkNode& node, const Dictionary& variable) const {
    const auto kind = static_cast<Kind>(integer_of(at(variable, "kind")));
    node.name = name_of(variable);
    node.in_block = false;
    node.attributes.set("dtype", type_of(integer_of(at(variable, "data_type"))));
    if (kind == Kind::parameter || kind == Kind::constant) {
      node.operation = "Parameter";
      node.attributes.set("value", document_.tensor_of(at(variable, "value").array()));
      node.attributes.set("learnable", kind == Kind::parameter);
      return;
    }
    node.operation = "Input";
    node.attributes.set("shape", sizes_of(at(variable, "shape").sizes()));
    node.attributes.set("sparse", at(variable, "is_sparse").flag());
    if (kind == Kind::placeholder) node.attributes.set("placeholder", true);
    if (const Item* needs = find(variable, "needs_gradient"); kind == Kind::input && needs != nullptr && needs->flag())
      node.attributes.set("needs_gradient", true);
    for (const Item& item : at(variable, "dynamic_axis").list().items()) {
      node.attributes.set("batch", 1);
      const bool is_sequence = axis_of(item.axis()) == special_axis::kSequence;
      if (is_sequence)
        node.attributes.set(
            "axis", item.axis().name() == "UnknownAxes" ? "defaultDynamicAxis" : std::string(item.axis().name()));
    }
  }

  void fill_function(NetworkNode& node, const Dictionary& function, size_t output) {
    node.operation = operation_of(function);
    node.name = name_of(function);
    std::vector<int> operands;
    for (const std::string& uid : texts_at(function, "inputs")) operands.push_back(node_for(uid, node.in_block));

    if (node.operation == "Block") {
      const std::vector<std::string> results = outputs_of(inner_root(function));
      if (output >= results.size()) fail("the file is damaged: there is no {}", quote(node.uid));
      if (is_criterion(at(function, "block_function_op_name").text())) node.judged = operands;
      node.attributes.set("block", std::string(at(function, "block_function_op_name").text()));
      const Item* attributes = find(function, "attributes");
      if (const Item* custom = attributes ? find(attributes->dictionary(), "customAttributesJson") : nullptr)
        node.attributes.set("customAttributes", std::string(custom->text()));
      node.operation = "NoOp";
      node.inputs = {node_for(results[output], true)};
    } else {
      node.inputs = operands;
      if (is_criterion(node.operation)) node.judged = operands;
      if (const Item* attributes = find(function, "attributes"))
        add_attributes(attributes->dictionary(), node.attributes);
      // So we write the end of a block within a block.
      if (node.operation == "Pass" && node.attributes.has("block")) node.operation = "NoOp";
      if (node.operation == "Foreign") describe_foreign(node, at(function, "user_defined_state").dictionary());
    }
    node.attributes.set("output", static_cast<int64_t>(output));
  }

  static void describe_foreign(NetworkNode& node, const Dictionary& state) {
    add_attributes(state, node.attributes);
    const std::string kind = node.attributes.text_or("class", node.attributes.text_or("op", "unnamed"));
    node.attributes.set("what", format("the user-defined function {}", quote(kind)));
    if (kind == "ProposalLayer" || kind == "ProposalLayerOp") node.operation = "ProposalLayer";
  }

  const Document& document_;
  std::map<std::string, const Dictionary*, std::less<>> variables_;
  std::map<std::string, const Dictionary*, std::less<>> functions_;
  std::map<std::string, std::string> arguments_;
  std::map<std::string, int> indices_;
  Network network_;
};

}  // namespace

// A dictionary has a version, field 1, and then entries, field 2, each of which begins with its key, field 1. An ONNX
// file may have the same two fields, but its second is a producer's name.
bool recognises(std::string_view bytes) {
  if (bytes.starts_with(kLargeFileMagic)) return true;
  if (bytes.size() < 8) return false;
  size_t position = bytes[0] == '\x08' ? 2 : 0;
  if (bytes[position++] != '\x12') return false;
  while (position < 6 && (bytes[position] & 0x80) != 0) ++position;
  return bytes[position + 1] == '\x0a';
}

Network read(std::string_view bytes) {
  const Document document(bytes);
  if (find(document.root(), "Learners") != nullptr)
    fail("this is a trainer's state; the model is the file of the same name without '.ckp'");
  if (find(document.root(), "primitive_functions") == nullptr)
    fail("the file is damaged, or is a CNTK dictionary that holds no model, such as a learner's state");
  return Reader(document).read();
}

}  // namespace cntk::v2
