// Part of CNTKLibrary.h.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
#include <mutex>

#include "engine.h"
#include "text.h"

namespace CNTK {

class Function;
using FunctionPtr = std::shared_ptr<Function>;

enum class DataType : unsigned int { Unknown = 0, Float = 1, Double = 2 };
enum class VariableKind : unsigned int { Input, Output, Parameter, Constant };

template <typename ElementType>
DataType AsDataType() {
  return cntk::compat::type_of(static_cast<ElementType*>(nullptr)) == CNTK_TYPE_FLOAT64 ? DataType::Double
                                                                                        : DataType::Float;
}

/// Column-major: the first axis varies fastest.
class NDShape final {
 public:
  enum : size_t { InferredDimension = static_cast<size_t>(-1), FreeDimension = static_cast<size_t>(-3) };

  NDShape() = default;
  explicit NDShape(size_t rank, size_t size = InferredDimension) : sizes_(rank, size) {}
  NDShape(std::vector<size_t> sizes) : sizes_(std::move(sizes)) {}
  NDShape(std::initializer_list<size_t> sizes) : sizes_(sizes) {}

  const std::vector<size_t>& Dimensions() const { return sizes_; }
  size_t Rank() const { return sizes_.size(); }
  size_t& operator[](size_t axis) { return sizes_.at(axis); }
  size_t operator[](size_t axis) const { return sizes_.at(axis); }
  bool operator==(const NDShape& other) const { return sizes_ == other.sizes_; }
  bool operator!=(const NDShape& other) const { return sizes_ != other.sizes_; }

  bool HasFreeDimension() const { return Has(FreeDimension); }
  bool HasInferredDimension() const { return Has(InferredDimension); }
  bool HasUnboundDimension() const { return Has(FreeDimension) || Has(InferredDimension); }
  size_t TotalSize() const {
    if (HasUnboundDimension())
      throw std::runtime_error("the shape " + cntk::compat::narrow(AsString()) + " has no fixed size");
    return cntk::compat::product({sizes_.begin(), sizes_.end()});
  }

  NDShape SubShape(size_t begin = 0, size_t end = SIZE_MAX) const {
    if (end == SIZE_MAX) end = Rank();
    if (begin > end || end > Rank())
      throw std::invalid_argument("the shape " + cntk::compat::narrow(AsString()) + " lacks those axes");
    return std::vector<size_t>(sizes_.data() + begin, sizes_.data() + end);
  }
  NDShape AppendShape(const NDShape& more) const {
    NDShape joined = *this;
    joined.sizes_.insert(joined.sizes_.end(), more.sizes_.begin(), more.sizes_.end());
    return joined;
  }

  std::wstring AsString() const {
    std::wstring text;
    for (const size_t size : sizes_) {
      if (!text.empty()) text += L" x ";
      text += size == FreeDimension ? L"*" : size == InferredDimension ? L"?" : std::to_wstring(size);
    }
    return L"[" + text + L"]";
  }

 private:
  bool Has(size_t size) const { return std::count(sizes_.begin(), sizes_.end(), size) != 0; }

  std::vector<size_t> sizes_;
};

/// An input, a weight or a result in a loaded model, which it keeps alive.
class Variable {
 public:
  Variable() = default;
  Variable(const FunctionPtr& function);
  operator FunctionPtr() const;

  bool IsInitialized() const { return network_.get() != nullptr; }
  const std::wstring& Name() const { return Fields().name; }
  const std::wstring& Uid() const { return Fields().uid; }
  std::wstring AsString() const { return L"'" + (Name().empty() ? Uid() : Name()) + L"' " + Shape().AsString(); }
  /// Null unless it is an output.
  FunctionPtr Owner() const;

  VariableKind Kind() const {
    if (network_.is(node_, "Input")) return VariableKind::Input;
    if (network_.is(node_, "Parameter")) return VariableKind::Parameter;
    return network_.is(node_, "Constant") ? VariableKind::Constant : VariableKind::Output;
  }
  bool IsInput() const { return Kind() == VariableKind::Input; }
  bool IsOutput() const { return Kind() == VariableKind::Output; }
  bool IsParameter() const { return Kind() == VariableKind::Parameter; }
  bool IsConstant() const { return Kind() == VariableKind::Constant; }

  /// Of a sample. It is worked out when first asked for, and so fails only if this variable needs what we can't run.
  const NDShape& Shape() const {
    const cntk_port& port = network_.port(node_);
    std::call_once(fields_->has_shape, [&] {
      std::vector<size_t> sizes;
      for (const int64_t size : cntk::compat::sample_shape(port))
        sizes.insert(sizes.begin(), size < 0 ? NDShape::FreeDimension : static_cast<size_t>(size));
      fields_->shape = sizes;
    });
    return fields_->shape;
  }
  /// Half precision and integers are taken and given as float.
  DataType GetDataType() const {
    return network_.port(node_).type == CNTK_TYPE_FLOAT64 ? DataType::Double : DataType::Float;
  }
  bool IsSparse() const { return network_.port(node_).sparse != 0; }
  bool HasBatchAxis() const { return network_.port(node_).layout != CNTK_LAYOUT_TENSOR; }
  bool HasSequenceAxis() const { return network_.port(node_).layout == CNTK_LAYOUT_SEQUENCE; }

  bool operator==(const Variable& other) const {
    return network_.get() == other.network_.get() && node_ == other.node_;
  }
  bool operator!=(const Variable& other) const { return !(*this == other); }

 private:
  friend class Function;
  friend struct std::hash<Variable>;
  friend FunctionPtr Combine(const std::vector<Variable>& operands, const std::wstring& name);

  // Copies share these, so that references last as long as the function that gave the variable.
  struct Shared {
    std::wstring name, uid;
    std::once_flag has_shape;
    NDShape shape;
  };

  Variable(const cntk::compat::Network& network, size_t node)
      : network_(network), node_(node), fields_(std::make_shared<Shared>()) {
    fields_->name = cntk::compat::widen(network[node].name);
    fields_->uid = cntk::compat::widen(network[node].uid);
  }
  const Shared& Fields() const {
    if (!fields_) throw std::logic_error("the variable is not initialised");
    return *fields_;
  }

  cntk::compat::Network network_;
  size_t node_ = 0;
  std::shared_ptr<Shared> fields_;
};

}  // namespace CNTK

namespace std {
template <>
struct hash<::CNTK::Variable> {
  size_t operator()(const ::CNTK::Variable& variable) const { return variable.node_; }
};
}  // namespace std
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
