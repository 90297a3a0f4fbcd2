#pragma once

#include <optional>
#include <span>

#include <functional>
#include "graph/graph.h"

namespace cntk::onnx {

/// An ONNX node with its operands. It remembers which attributes were read, so that none is silently ignored.
class Site {
 public:
  Site(std::string_view operation_name, int64_t opset_version, Values operands, Attributes attributes)
      : operation(operation_name),
        opset(opset_version),
        inputs(std::move(operands)),
        attributes_(std::move(attributes)) {}

  bool given(size_t position) const { return position < inputs.size() && inputs[position]; }
  /// Fails if the operand is missing.
  const Value& operator[](size_t position) const;
  /// Refuses an operand that is not known until the model runs.
  Tensor fixed(size_t position) const;

  /// The elements of an operand that is made of constants and sizes, if it is.
  std::optional<Shape> known_sizes(size_t position) const;
  /// Refuses any other.
  Shape sizes(size_t position) const;

  /// The attributes, of which `name` is about to be read.
  const Attributes& reading(std::string_view name) const;
  bool has(std::string_view name) const { return attributes_.has(name); }
  int64_t integer(std::string_view name, int64_t absent) const { return reading(name).integer_or(name, absent); }
  double real(std::string_view name, double absent) const { return reading(name).real_or(name, absent); }
  std::string text(std::string_view name, const std::string& absent) const {
    return reading(name).text_or(name, absent);
  }
  Ints ints(std::string_view name, const Ints& absent = {}) const { return reading(name).ints_or(name, absent); }
  /// For what older opsets give as an attribute, and newer ones as an operand.
  Ints ints_or_operand(std::string_view name, size_t position) const {
    return given(position) ? fixed(position).to_ints() : ints(name);
  }

  void refuse_unread_attributes() const;

  std::string_view operation;
  int64_t opset;
  Values inputs;
  bool narrows_doubles = false;
  std::string unique_name;  ///< for a size that the node measures
  /// Reads the node's body on these arguments. `capture` turns each outer value that it uses into an inner one.
  std::function<Values(const Values& arguments, const std::function<Value(const Value&)>& capture)> read_body;

 private:
  Attributes attributes_;
  mutable std::vector<std::string> read_;
};

struct Import {
  std::string_view operation;
  Values (*import)(const Site& site);
};

std::span<const Import> arithmetic_imports();
std::span<const Import> shape_imports();
std::span<const Import> layer_imports();

/// Null if the operation is not supported.
const Import* find_import(std::string_view operation);
std::vector<std::string_view> imported_operations();

}  // namespace cntk::onnx
