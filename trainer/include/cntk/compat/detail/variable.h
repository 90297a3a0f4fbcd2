// Part of CNTKLibrary.h: variables, parameters and constants.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include "dictionary.h"

namespace CNTK {

class Function;
using FunctionPtr = std::shared_ptr<Function>;
using ParameterInitializer = Dictionary;

enum class VariableKind : unsigned int { Input, Output, Parameter, Constant, Placeholder };

static const int SentinelValueForInferParamInitRank = INT_MAX;
static const int DefaultParamInitScale = 1;
static const int DefaultParamInitOutputRank = 1;
static const int DefaultParamInitFilterRank = 0;

/// An input, a weight or a result. It keeps alive all that it is computed from.
class Variable {
 public:
  Variable() = default;
  Variable(const FunctionPtr& function);
  operator FunctionPtr() const;

  bool IsInitialized() const { return handle_ != nullptr; }
  const std::wstring& Name() const { return Kept<std::wstring>("Variable.Name"); }
  const std::wstring& Uid() const { return Kept<std::wstring>("Variable.Uid"); }
  /// Of a sample.
  const NDShape& Shape() const { return Kept<NDShape>("Variable.Shape"); }
  const std::vector<Axis>& DynamicAxes() const { return Kept<std::vector<Axis>>("Variable.DynamicAxes"); }
  /// Half precision and integers are taken and given as float.
  DataType GetDataType() const {
    const auto type = Get<DataType>("Variable.DataType");
    return type > DataType::Double ? DataType::Float : type;
  }
  bool IsSparse() const { return Get<bool>("Variable.IsSparse"); }
  bool NeedsGradient() const { return Get<bool>("Variable.NeedsGradient"); }
  bool HasBatchAxis() const { return !DynamicAxes().empty(); }
  bool HasSequenceAxis() const { return DynamicAxes().size() > 1; }
  std::wstring AsString() const { return L"'" + (Name().empty() ? Uid() : Name()) + L"' " + Shape().AsString(); }
  /// Null unless it is an output.
  FunctionPtr Owner() const;

  VariableKind Kind() const { return Get<VariableKind>("Variable.Kind"); }
  bool IsInput() const { return Kind() == VariableKind::Input; }
  bool IsOutput() const { return Kind() == VariableKind::Output; }
  bool IsParameter() const { return Kind() == VariableKind::Parameter; }
  bool IsConstant() const { return Kind() == VariableKind::Constant; }
  bool IsPlaceholder() const { return Kind() == VariableKind::Placeholder; }

  size_t CurrentValueTimeStamp() const { return Get<size_t>("Variable.TimeStamp"); }
  /// Of a parameter or a constant. Writing to it changes that. Its buffer lasts as long as the variable does, and is
  /// brought up to date whenever it is asked for.
  NDArrayViewPtr GetValue() const {
    const Variable self = *this;
    const auto storage = [self](bool is_written) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return reinterpret_cast<void*>(
          detail::call<size_t>("Variable.Buffer", {{"self", self}, {"isWritten", is_written}}));
    };
    storage(false);
    return NDArrayViewPtr(new NDArrayView(storage, GetDataType(), Shape()));
  }

  size_t GetHashValue() const { return handle_ ? cntk_object_datum(handle_.get())->integer : 0; }
  friend bool operator==(const Variable& a, const Variable& b) { return a.GetHashValue() == b.GetHashValue(); }
  friend bool operator!=(const Variable& a, const Variable& b) { return !(a == b); }

  detail::Datum Pack() const { return handle_; }
  static Variable Unpack(const cntk_datum& datum) {
    Variable made;
    made.handle_ = detail::unpack<detail::Handle>(datum);
    made.fields_ = std::make_shared<detail::Fields>();
    return made;
  }

 protected:
  Variable(VariableKind kind, detail::Datum::Entries description, const std::wstring& name) {
    description.emplace_back("isParameter", kind == VariableKind::Parameter);
    description.emplace_back("name", name);
    *this = detail::call<Variable>("Variable.CreateLeaf", description);
  }
  static detail::Datum::Entries Initialized(const NDShape& shape, DataType type,
                                            const ParameterInitializer& initializer) {
    return {{"shape", shape}, {"dataType", type}, {"initializer", initializer}};
  }
  static ParameterInitializer Filled(double value) {
    return detail::call<Dictionary>("ConstantInitializer", {{"value", value}});
  }

 private:
  template <typename T>
  T Get(const char* name) const {
    if (!handle_) throw std::logic_error("the variable is not initialised");
    return detail::call<T>(name, {{"self", handle_}});
  }
  template <typename T>
  const T& Kept(const char* name) const {
    const T value = Get<T>(name);
    return fields_->keep(name, value);
  }

  detail::Handle handle_;
  std::shared_ptr<detail::Fields> fields_;
};

namespace detail {

/// What parameters and constants share. Their values are copied from the arrays that they are given.
template <VariableKind kKind>
class Leaf : public Variable {
  using Where = const DeviceDescriptor&;

 public:
  template <typename T, typename = typename std::enable_if<std::is_floating_point<T>::value>::type>
  Leaf(const NDShape& shape, T value, Where device = DeviceDescriptor::CPUDevice(), const std::wstring& name = L"")
      : Leaf(shape, AsDataType<T>(), value, device, name) {}
  Leaf(const NDShape& shape, DataType type, double value, Where device = DeviceDescriptor::CPUDevice(),
       const std::wstring& name = L"")
      : Leaf(shape, type, Filled(value), device, name) {}
  Leaf(const NDShape& shape, DataType type, const ParameterInitializer& initializer,
       Where = DeviceDescriptor::CPUDevice(), const std::wstring& name = L"")
      : Variable(kKind, Initialized(shape, type, initializer), name) {}
  explicit Leaf(const NDArrayViewPtr& value, const std::wstring& name = L"")
      : Variable(kKind, {{"value", value}}, name) {}
  explicit Leaf(const Variable& variable) : Variable(variable) {
    if (Kind() != kKind) throw std::invalid_argument(narrow(AsString()) + " is another kind of variable");
  }

  NDArrayViewPtr Value() const { return GetValue(); }
  void SetValue(const NDArrayViewPtr& value) { call("Variable.SetValue", {{"self", Pack()}, {"value", value}}); }
  /// Does nothing: what is written to Value() is found out.
  void RecordValueUpdate() {}
};

}  // namespace detail

class Parameter final : public detail::Leaf<VariableKind::Parameter> {
 public:
  using Leaf::Leaf;
  static Parameter Unpack(const cntk_datum& datum) { return Parameter(Variable::Unpack(datum)); }
  explicit Parameter(const Variable& variable) : Leaf(variable) {}
};

class Constant final : public detail::Leaf<VariableKind::Constant> {
 public:
  using Leaf::Leaf;
  static Constant Unpack(const cntk_datum& datum) { return Constant(Variable::Unpack(datum)); }
  explicit Constant(const Variable& variable) : Leaf(variable) {}
  Constant(const NDArrayViewPtr& value, const std::wstring& name = L"") : Leaf(value, name) {}

  static Constant Scalar(DataType type, double value, const DeviceDescriptor& device = DeviceDescriptor::CPUDevice()) {
    return Constant(NDShape(), type, value, device);
  }
  template <typename T>
  static Constant Scalar(T value, const DeviceDescriptor& device = DeviceDescriptor::CPUDevice()) {
    return Scalar(AsDataType<T>(), value, device);
  }
  Constant CloneAs(DataType type) const {
    const NDArrayViewPtr copy = MakeSharedObject<NDArrayView>(type, Shape(), DeviceDescriptor::CPUDevice());
    copy->CopyFrom(*Value());
    return Constant(copy, Name());
  }
};

}  // namespace CNTK

namespace std {
template <>
struct hash<::CNTK::Variable> {
  size_t operator()(const ::CNTK::Variable& variable) const { return variable.GetHashValue(); }
};
template <>
struct hash<::CNTK::Parameter> : hash<::CNTK::Variable> {};
template <>
struct hash<::CNTK::Constant> : hash<::CNTK::Variable> {};
}  // namespace std
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
