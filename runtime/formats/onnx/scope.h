#pragma once

#include <map>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/import.h"
#include "formats/onnx/known_values.h"
#include "formats/onnx/refusals.h"
#include "formats/read.h"

namespace cntk::onnx {

class AttributeData;
class FunctionData;
class GraphData;

/// What all the scopes of a model share.
struct Reading {
  /// The type in which we compute on one of ONNX's.
  DType working_type(int32_t element_type);
  /// A model's precision is that of its products, unless its maker has kept some layers in float32.
  void note_product(const ImportContext& context);

  const Model& file;
  const SideFiles& side_files;
  bool narrows_doubles;
  Assumptions::Trial& trial;
  DType precision = DType::f32;
  KnownValues known;
  Assumptions assumptions{trial, known};
  Refusals refusals;
  bool has_single_layer = false;
  bool lacks_an_operator = false;  ///< or an attribute, so no other sizes would help
  Value call_counter;
  int64_t symbols = 0;
  int64_t draws = 0;
  /// Is asked first for each node outside If and Loop, so that training can give some another meaning.
  std::function<Values(const ImportContext&)> intercept;
};

/// The names of a graph, a body, or one call of a function. It imports their nodes.
class Scope {
 public:
  explicit Scope(Reading& reading);

  void define(const std::string& name, Operand operand) { values_[name] = std::move(operand); }
  /// Imports the nodes that these values need.
  std::vector<Operand> read(const GraphData& graph, const std::vector<std::string>& outputs);
  /// The nodes that measure sizes or guard them, in this scope and those that were inlined into it.
  const Values& measuring() const { return measuring_; }

  // For an ImportContext.
  Reading& reading() const { return reading_; }
  int64_t opset() const { return opset_; }
  std::string label_of(const NodeData& node) const;
  void keep(const Value& measuring);
  Value call_counter();
  /// Without `captures`, the body is inlined.
  Body read_body(const NodeData& node, std::string_view name, const Values& arguments, Captures* captures,
                 const Value& step);

 private:
  Scope(Scope& parent, Captures* captures);

  std::vector<Operand> read_nodes(const std::vector<const NodeData*>& nodes, const std::vector<std::string>& outputs);
  void read_node(const NodeData& node);
  void keep_guards(const NodeData& node);
  /// Refuses what can be told from the node alone. Returns whether there was nothing.
  bool vet(const NodeData& node, const Refusals::Kind& kind);
  std::vector<Operand> import(const NodeData& node, const std::vector<Operand>& operands);
  std::vector<Operand> call(const FunctionData& function, const NodeData& node, const std::vector<Operand>& operands);
  const AttributeData* resolved(const AttributeData& attribute) const;
  Attributes attributes_of(const NodeData& node);
  const Operand* find(const std::string& name);
  Operand operand_called(const std::string& name);
  Value captured(const Value& outer);

  Reading& reading_;
  Scope* parent_ = nullptr;
  Captures* captures_ = nullptr;
  Value step_;
  bool is_inlined_ = true;    // into the model's own graph
  bool is_function_ = false;  // and so sees no outer names
  int depth_ = 0;
  int64_t opset_;
  std::string prefix_;
  std::map<std::string, const AttributeData*, std::less<>> settings_;  // of the function that is being called
  const GraphData* graph_ = nullptr;
  std::map<std::string, std::function<Operand()>, std::less<>> initializers_;
  std::map<std::string, Operand, std::less<>> values_;
  Values measuring_;
};

}  // namespace cntk::onnx
