#pragma once

#include <optional>
#include <span>

#include "base/error.h"
#include "formats/onnx/idioms.h"

namespace cntk::onnx {

class KnownValues;
class NodeData;
class Scope;

/// What a name in the file stands for.
struct Operand {
  Value value;
  /// ONNX's number for the type that the file gives it, if that has been widened; otherwise 0.
  int32_t narrow_type = 0;
  /// It was cast to half precision, and has not been rounded. It will be if that could be seen directly.
  bool is_unrounded = false;
  /// It only stands in for the result of a node that was refused.
  bool is_guess = false;
  /// It is text, and holds positions in a list of labels. See labels.h.
  bool is_label = false;
};

/// The outer values that bodies read, and the inputs that stand for them inside.
struct Captures {
  Values outer, inner;
};

/// A body as it was read, and the nodes in it that measure sizes.
struct Body {
  Values results;
  Values measuring;
};

/// An ONNX node with its operands, and what an import may ask of its surroundings.
class ImportContext {
 public:
  ImportContext(Scope& scope, const NodeData& node, std::vector<Operand> given, Attributes settings);

  bool given(size_t position) const { return position < inputs.size() && inputs[position]; }
  /// Fails if the operand is missing.
  const Value& operator[](size_t position) const;
  /// The operand, or a number.
  Value operand_or(size_t position, DType type, double absent) const;
  /// For what older opsets give as an attribute, and newer ones as an operand. Null if there is neither.
  Value operand_or(size_t position, std::string_view attribute) const;
  /// ONNX's number for an operand's type.
  int32_t element_type(size_t position) const;
  size_t output_count() const;
  bool wants(size_t output) const;

  bool has(std::string_view name) const { return attributes.has(name); }
  bool flag(std::string_view name, bool absent = false) const { return integer(name, absent ? 1 : 0) != 0; }
  int64_t integer(std::string_view name, int64_t absent) const { return attributes.integer_or(name, absent); }
  /// An integer will do.
  double real(std::string_view name, double absent) const;
  Ints ints(std::string_view name, const Ints& absent = {}) const { return attributes.ints_or(name, absent); }
  std::vector<double> reals(std::string_view name) const;
  /// The first option is the default. Refuses any other text.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  /// The attribute "axis", among the axes of the first operand.
  int axis(int64_t absent) const;
  /// The type that an attribute names, which is then that of the first result.
  DType result_type(std::string_view name, int32_t absent) const;

  KnownValues& known() const;
  /// Null unless the value is known on loading.
  const Tensor* fixed(const Value& value) const;
  /// An integer as a size: in symbols if it is computed from sizes, and otherwise measured when the model runs.
  Dim size(const Value& number) const;
  Shape sizes(const Value& numbers) const;
  /// A list of sizes or axes, with a length that is known.
  Value listed(const Value& numbers) const;
  std::string new_symbol() const;
  /// Every node that measures a symbol must be passed through this.
  Value keep(const Value& measuring) const;
  /// Numbers in (0, 1) that differ from call to call. Those of different `draw` are independent.
  Value random(const Type& type, int draw = 0) const;

  /// Another of ONNX's operations, as it is in this opset.
  Values apply(std::string_view other, const Values& arguments, Attributes settings = {}) const;
  /// Reads a graph attribute as part of the node's own graph.
  Values inline_body(std::string_view name, const Values& arguments) const;
  /// Reads a graph attribute as a graph of its own. `step` counts the steps of a loop.
  Body read_body(std::string_view name, const Values& arguments, Captures& captures, const Value& step = {}) const;

  std::string_view operation;
  int64_t opset;
  std::vector<Operand> operands;
  Values inputs;
  Attributes attributes;
  /// The type of the first result, if an import sets it. Others have that of the first operand that is held as they
  /// are.
  mutable int32_t result_element_type = 0;
  mutable bool result_is_unrounded = false;

 private:
  Scope* scope_;
  const NodeData* node_;
};

struct Import {
  std::string_view operation;  ///< outside the default domain, with the domain and a dot in front
  Values (*import)(const ImportContext& context);
  std::string_view attributes;  ///< all that it has in any opset, separated by spaces
};

std::span<const Import> arithmetic_imports();
std::span<const Import> attention_imports();
std::span<const Import> control_imports();
std::span<const Import> indexing_imports();
std::span<const Import> normalization_imports();
std::span<const Import> matmul_imports();
std::span<const Import> quantized_imports();
std::span<const Import> random_imports();
std::span<const Import> recurrent_imports();
std::span<const Import> reduction_imports();
std::span<const Import> sampling_imports();
std::span<const Import> sequence_imports();
std::span<const Import> shape_imports();
std::span<const Import> signal_imports();
std::span<const Import> window_imports();

/// Null if the operation is not supported.
const Import* find_import(std::string_view operation);
std::vector<std::string_view> imported_operations();

}  // namespace cntk::onnx
