#pragma once

// The variables of CNTK's V2 library. A graph is built on one thread at a time; values may be used from several.

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "builder/initializer.h"
#include "graph/dim.h"

namespace cntk {
class DeviceVariable;
struct Variable;
}  // namespace cntk

namespace cntk::functions {

class Function;
class Variable;
/// That of an output keeps its function alive.
using VariablePtr = std::shared_ptr<Variable>;
using VariableList = std::vector<VariablePtr>;

/// A size that the variable's first use settles.
constexpr int64_t kInferred = -1;
/// A size that may differ in every call.
constexpr int64_t kFree = -3;
constexpr std::string_view kDefaultSequenceAxis = "defaultDynamicAxis";

struct DynamicAxes {
  bool batch = false;
  std::string sequence;  ///< the name of that axis, if there is one

  int count() const { return !sequence.empty() ? 2 : batch ? 1 : 0; }
  bool operator==(const DynamicAxes&) const = default;
};

/// What is missing is not known yet.
struct VariableType {
  std::optional<Ints> shape;  ///< of a sample, row-major
  std::optional<DType> dtype;
  std::optional<DynamicAxes> axes;
  bool sparse = false;
  bool needs_gradient = false;

  bool operator==(const VariableType&) const = default;
};

class Variable {
 public:
  enum class Kind { input, output, parameter, constant, placeholder };

  Variable(Kind of_kind, VariableType of_type, std::string called, std::string identifier = {});

  /// Whether it is a parameter or a constant. Only those have the members that follow.
  bool has_value() const { return kind == Kind::parameter || kind == Kind::constant; }
  /// Nobody writes to the result. Halves are held as float32. Fails while a size is still to be inferred.
  Tensor value() const;
  /// Keeps the tensor. Its shape must be the variable's, and settles the sizes that are still to be inferred.
  void set_value(const Tensor& value);
  /// Where the value is kept, which is what programs are bound to. Fails as value() does.
  std::shared_ptr<DeviceVariable> storage() const;
  /// Draws the value when it is first needed, by which time the shape is known.
  void initialize(const Initializer& initializer);

  /// A leaf with the same type, name and value, and a new uid.
  VariablePtr copy_as(Kind new_kind) const;
  /// What a formal argument of a block stands for. Null for any other variable.
  VariablePtr actual() const;
  /// Its name or else its uid, quoted for a message.
  std::string shown() const;

  const Kind kind;
  VariableType type;
  std::string name;
  std::string uid;
  double rate = 1;                ///< V1's factor on a parameter's learning rate
  Function* owner = nullptr;      ///< of an output
  std::weak_ptr<Function> block;  ///< of a formal argument
  size_t position = 0;            ///< among its owner's outputs, or its block's operands
  Shape named_sizes;  ///< of an input from ONNX: its sample, with a symbol for each open size that has a name
  /// Of an ONNX node's output: how it follows from the inputs, which later nodes need if it is a shape.
  std::shared_ptr<const cntk::Variable> traced;
  /// The latest models of graphs whose largest weight it is. Only CompiledGoal uses it.
  std::vector<std::shared_ptr<void>> compiled;

 private:
  mutable std::mutex mutex_;
  mutable std::shared_ptr<DeviceVariable> storage_;
  mutable std::optional<Initializer> initializer_;
};

VariablePtr make_input(const VariableType& type, const std::string& name = {});
VariablePtr make_placeholder(const VariableType& type = {}, const std::string& name = {});
/// A parameter or a constant.
VariablePtr make_leaf(Variable::Kind kind, const Tensor& value, const std::string& name = {});
VariablePtr make_leaf(Variable::Kind kind, const Ints& shape, std::optional<DType> dtype,
                      const Initializer& initializer, const std::string& name = {});

/// `prefix` and a number that this process has not given out before.
std::string new_uid(std::string_view prefix);

/// The seed for something random that was given none. They count up from 0, unless they are fixed.
uint64_t next_seed();
void reset_seeds(uint64_t seed, bool fixed);

}  // namespace cntk::functions
