// Part of CNTKLibrary.h: element types, shapes and axes.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <atomic>
#include <climits>

#include "call.h"

namespace CNTK {

enum class DataType : unsigned int { Unknown, Float, Double, UChar, Float16, Int8, Int16 };
enum class StorageFormat { Dense, SparseCSC, SparseBlockCol };
enum class TraceLevel : unsigned int { Error, Warning, Info };

static const unsigned long SentinelValueForAutoSelectRandomSeed = ULONG_MAX - 2;

template <typename ElementType>
DataType AsDataType() {
  return cntk::compat::type_of(static_cast<ElementType*>(nullptr)) == CNTK_TYPE_FLOAT64 ? DataType::Double
                                                                                        : DataType::Float;
}
inline const char* DataTypeName(DataType type) {
  return type == DataType::Double ? "Double" : type == DataType::Float ? "Float" : "Unknown";
}
inline size_t DataTypeSize(DataType type) { return type == DataType::Double ? sizeof(double) : sizeof(float); }
inline bool IsSparseStorageFormat(StorageFormat format) { return format != StorageFormat::Dense; }

/// Column-major: the first axis varies fastest.
class NDShape final {
 public:
  enum : size_t { InferredDimension = static_cast<size_t>(-1), FreeDimension = static_cast<size_t>(-3) };

  NDShape() = default;
  explicit NDShape(size_t rank, size_t size = InferredDimension) : sizes_(rank, size) {}
  NDShape(std::vector<size_t> sizes) : sizes_(std::move(sizes)) {}
  NDShape(std::initializer_list<size_t> sizes) : sizes_(sizes) {}

  static const NDShape& Unknown() {
    static const NDShape unknown(1, static_cast<size_t>(-2));
    return unknown;
  }

  bool IsUnknown() const { return *this == Unknown(); }
  bool IsScalar() const { return !IsUnknown() && !HasUnboundDimension() && TotalSize() == 1; }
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
    if (HasUnboundDimension() || IsUnknown())
      throw std::runtime_error("the shape " + detail::narrow(AsString()) + " has no fixed size");
    return cntk::compat::product({sizes_.begin(), sizes_.end()});
  }

  NDShape SubShape(size_t begin = 0, size_t end = SIZE_MAX) const {
    if (end == SIZE_MAX) end = Rank();
    if (begin > end || end > Rank())
      throw std::invalid_argument("the shape " + detail::narrow(AsString()) + " lacks those axes");
    return std::vector<size_t>(sizes_.data() + begin, sizes_.data() + end);
  }
  NDShape AppendShape(const NDShape& more) const {
    NDShape joined = *this;
    joined.sizes_.insert(joined.sizes_.end(), more.sizes_.begin(), more.sizes_.end());
    return joined;
  }

  std::wstring AsString() const {
    if (IsUnknown()) return L"[???]";
    std::wstring text;
    for (const size_t size : sizes_) {
      if (!text.empty()) text += L" x ";
      text += size == FreeDimension ? L"*" : size == InferredDimension ? L"?" : std::to_wstring(size);
    }
    return L"[" + text + L"]";
  }

  detail::Datum Pack() const { return detail::Datum::Of(CNTK_DATUM_SHAPE).With(sizes_); }
  static NDShape Unpack(const cntk_datum& datum) { return detail::unpack<std::vector<size_t>>(datum); }

 private:
  bool Has(size_t size) const { return std::count(sizes_.begin(), sizes_.end(), size) != 0; }

  std::vector<size_t> sizes_;
};

class Axis final {
 public:
  Axis() : Axis(std::wstring()) {}
  explicit Axis(int index) : Axis(index, L"staticAxisIdx=" + std::to_wstring(index)) {}
  explicit Axis(std::wstring name, bool is_ordered = true)
      : Axis(is_ordered ? CNTK_AXIS_SEQUENCE : CNTK_AXIS_BATCH, std::move(name)) {}

  static const Axis& DefaultDynamicAxis() { return Named(0); }
  static const Axis& DefaultBatchAxis() { return Named(1); }
  static const Axis& OperandSequenceAxis() { return Named(2); }
  static const Axis& AllStaticAxes() { return Named(3); }
  static const Axis& AllAxes() { return Named(4); }
  static Axis EndStaticAxis() { return Axis(CNTK_AXIS_END); }
  static Axis NewUniqueDynamicAxis(const std::wstring& prefix, bool is_ordered = true) {
    static std::atomic<size_t> count(0);
    return Axis(prefix + L"_" + std::to_wstring(count++), is_ordered);
  }
  static const std::vector<Axis>& DefaultInputVariableDynamicAxes() {
    static const std::vector<Axis> axes = {DefaultDynamicAxis(), DefaultBatchAxis()};
    return axes;
  }
  static const std::vector<Axis>& UnknownDynamicAxes() {
    static const std::vector<Axis> axes = {Axis(L"UnknownAxes")};
    return axes;
  }

  bool IsStaticAxis() const { return index_ < CNTK_AXIS_ALL_STATIC || index_ == CNTK_AXIS_END; }
  bool IsBatchAxis() const { return index_ == CNTK_AXIS_BATCH; }
  bool IsSequenceAxis() const { return index_ == CNTK_AXIS_SEQUENCE; }
  bool IsDynamicAxis() const { return IsBatchAxis() || IsSequenceAxis(); }
  bool IsOrdered() const { return IsStaticAxis() || IsSequenceAxis(); }
  int StaticAxisIndex(bool checked = true) const {
    if (checked && !IsStaticAxis()) throw std::invalid_argument(detail::narrow(AsString()) + " is not static");
    return index_;
  }
  const std::wstring& Name() const { return name_; }
  std::wstring AsString() const { return L"Axis('" + name_ + L"')"; }
  bool operator==(const Axis& other) const { return index_ == other.index_ && name_ == other.name_; }
  bool operator!=(const Axis& other) const { return !(*this == other); }

  detail::Datum Pack() const {
    detail::Datum made = name_;
    made.plain.kind = CNTK_DATUM_AXIS;
    made.plain.integer = index_;
    return made;
  }
  static Axis Unpack(const cntk_datum& datum) {
    return Axis(detail::unpack<int>(datum), detail::unpack<std::wstring>(datum));
  }

 private:
  Axis(int index, std::wstring name) : index_(index), name_(std::move(name)) {}
  static const Axis& Named(size_t which) {
    static const Axis all[] = {Axis(L"defaultDynamicAxis"), Axis(L"defaultBatchAxis", false),
                               Axis(L"__operandSequenceAxis"), Axis(CNTK_AXIS_ALL_STATIC), Axis(CNTK_AXIS_ALL)};
    return all[which];
  }

  int index_;
  std::wstring name_;
};

}  // namespace CNTK

namespace std {
template <>
struct hash<::CNTK::NDShape> {
  size_t operator()(const ::CNTK::NDShape& shape) const { return hash<wstring>()(shape.AsString()); }
};
template <>
struct hash<::CNTK::Axis> {
  size_t operator()(const ::CNTK::Axis& axis) const { return hash<wstring>()(axis.Name()); }
};
}  // namespace std
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
