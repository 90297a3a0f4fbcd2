// Part of CNTKLibrary.h: dense arrays.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <cmath>

#include "device.h"
#include "shape.h"

namespace CNTK {

using SparseIndexType = int;
class NDArrayView;
using NDArrayViewPtr = std::shared_ptr<NDArrayView>;

/// A dense array of float or double, in host memory whatever device is named.
class NDArrayView final : public std::enable_shared_from_this<NDArrayView> {
  using Where = const DeviceDescriptor&;
  /// Gives the elements, for reading or for writing.
  using Storage = std::function<void*(bool is_written)>;

 public:
  /// Of zeros.
  NDArrayView(DataType type, const NDShape& shape, Where) : type_(type), shape_(shape) {
    if (type != DataType::Float && type != DataType::Double)
      throw std::invalid_argument("an array must be of Float or Double");
    const auto own = std::make_shared<std::vector<double>>(shape.TotalSize() * DataTypeSize(type) / sizeof(double) + 1);
    storage_ = [own](bool) { return own->data(); };
  }
  template <typename T, typename = typename std::enable_if<std::is_floating_point<T>::value>::type>
  explicit NDArrayView(T value, const NDShape& shape = {1}, Where device = DeviceDescriptor::CPUDevice(),
                       bool read_only = false)
      : NDArrayView(value, AsDataType<T>(), shape, device, read_only) {}
  NDArrayView(double value, DataType type, const NDShape& shape = {1}, Where device = DeviceDescriptor::CPUDevice(),
              bool read_only = false)
      : NDArrayView(type, shape, device) {
    SetValue(value);
    read_only_ = read_only;
  }
  /// Over the caller's elements, which must outlive it.
  NDArrayView(DataType type, const NDShape& shape, const void* elements, size_t bytes, Where device,
              bool read_only = false)
      : type_(type), shape_(shape), read_only_(read_only), is_borrowed_(true) {
    if (device.Type() != DeviceKind::CPU) throw std::invalid_argument("for buffers on a GPU, use cntk/eval.h");
    if (bytes < shape.TotalSize() * DataTypeSize(type))
      throw std::invalid_argument("the buffer is smaller than the shape " + detail::narrow(shape.AsString()));
    storage_ = [elements](bool) { return const_cast<void*>(elements); };
  }
  template <typename T>
  NDArrayView(const NDShape& shape, const T* elements, size_t count, Where device, bool read_only = false)
      : NDArrayView(AsDataType<T>(), shape, elements, count * sizeof(T), device, read_only) {}
  template <typename Container, typename = typename Container::value_type>  // NOLINT(*-redundant-typename): C++11
  NDArrayView(const NDShape& shape, Container& elements, bool read_only = false)
      : NDArrayView(shape, elements.data(), elements.size(), DeviceDescriptor::CPUDevice(), read_only) {}
  NDArrayView& operator=(const NDArrayView&) = delete;

  template <typename T>
  static NDArrayViewPtr RandomNormal(const NDShape& shape, double mean, double deviation,
                                     unsigned long seed = SentinelValueForAutoSelectRandomSeed,
                                     Where = DeviceDescriptor::CPUDevice()) {
    return Random(L"normal", AsDataType<T>(), shape, mean, deviation, seed);
  }
  template <typename T>
  static NDArrayViewPtr RandomUniform(const NDShape& shape, double low, double high,
                                      unsigned long seed = SentinelValueForAutoSelectRandomSeed,
                                      Where = DeviceDescriptor::CPUDevice()) {
    return Random(L"uniform1", AsDataType<T>(), shape, (low + high) / 2, (high - low) / 2, seed);
  }

  const NDShape& Shape() const { return shape_; }
  DataType GetDataType() const { return type_; }
  DeviceDescriptor Device() const { return DeviceDescriptor::CPUDevice(); }
  StorageFormat GetStorageFormat() const { return StorageFormat::Dense; }
  bool IsSparse() const { return false; }
  bool IsReadOnly() const { return read_only_; }
  std::wstring AsString() const { return L"NDArrayView(" + shape_.AsString() + L")"; }

  template <typename T>
  const T* DataBuffer() const {
    if (AsDataType<T>() != type_) throw std::invalid_argument("the array has another element type");
    return reinterpret_cast<const T*>(Bytes());
  }
  template <typename T>
  T* WritableDataBuffer() {
    DataBuffer<T>();
    return reinterpret_cast<T*>(WritableBytes());
  }
  template <typename T>
  T AsScalar() const {
    if (shape_.TotalSize() != 1) throw std::logic_error("the array has the shape " + detail::narrow(shape_.AsString()));
    T value = 0;
    Whole().copy_to(&value);
    return value;
  }

  void SetValue(double value) {
    if (type_ == DataType::Double) {
      std::fill_n(WritableDataBuffer<double>(), shape_.TotalSize(), value);
    } else {
      std::fill_n(WritableDataBuffer<float>(), shape_.TotalSize(), static_cast<float>(value));
    }
  }
  void CopyFrom(const NDArrayView& source) { Fill(source.Whole()); }
  void ChangeDevice(Where) {}

  NDArrayViewPtr DeepClone(bool read_only = false) const {
    NDArrayViewPtr copy = MakeSharedObject<NDArrayView>(type_, shape_, Device());
    copy->CopyFrom(*this);
    copy->read_only_ = read_only;
    return copy;
  }
  NDArrayViewPtr DeepClone(Where, bool read_only = false) const { return DeepClone(read_only); }
  NDArrayViewPtr Alias(bool read_only = false) const {
    const NDArrayViewPtr alias(new NDArrayView(*this));
    alias->read_only_ |= read_only;
    return alias;
  }
  NDArrayViewPtr AsShape(const NDShape& shape) const {
    if (shape.TotalSize() != shape_.TotalSize())
      throw std::invalid_argument("the shape has another number of elements");
    NDArrayViewPtr alias = Alias();
    alias->shape_ = shape;
    return alias;
  }
  /// A part that is contiguous. It has no axes beyond those of `extent`.
  NDArrayViewPtr SliceView(const std::vector<size_t>& start, const std::vector<size_t>& extent,
                           bool read_only = false) const {
    if (start.size() != shape_.Rank() || extent.size() > start.size())
      throw std::invalid_argument("each axis needs a start");
    NDArrayViewPtr part = Alias(read_only);
    part->shape_ = extent;
    size_t stride = 1;
    size_t size = 1;
    for (size_t axis = 0; axis < start.size(); stride *= shape_[axis++]) {
      if (axis < extent.size() && extent[axis] == NDShape::InferredDimension)
        part->shape_[axis] = shape_[axis] - start[axis];
      const size_t length = axis < extent.size() ? part->shape_[axis] : 1;
      if (start[axis] > shape_[axis] || length > shape_[axis] - start[axis] || (length > 1 && size != stride))
        throw std::invalid_argument("the slice is out of range, or is not contiguous");
      size *= length;
      part->offset_ += start[axis] * stride * DataTypeSize(type_);
    }
    return part;
  }

  /// It points into this array.
  detail::Datum Pack() const {
    cntk::compat::Sequences data = Whole();
    data.starts.clear();
    return Packed(data);
  }
  static NDArrayViewPtr Unpack(const cntk_datum& datum) {
    const auto data = cntk::compat::Sequences::of(*static_cast<const cntk_tensor*>(datum.pointer), false);
    NDArrayViewPtr array = MakeSharedObject<NDArrayView>(
        data.type == CNTK_TYPE_FLOAT64 ? DataType::Double : DataType::Float,
        std::vector<size_t>(data.sample.rbegin(), data.sample.rend()), DeviceDescriptor::CPUDevice());
    array->Fill(data);
    return array;
  }

 private:
  friend class Value;
  friend class Variable;

  NDArrayView(const NDArrayView&) = default;
  NDArrayView(Storage storage, DataType type, NDShape shape)
      : type_(type), shape_(std::move(shape)), storage_(std::move(storage)), is_borrowed_(true) {}

  static NDArrayViewPtr Random(const wchar_t* kind, DataType type, const NDShape& shape, double centre, double scale,
                               unsigned long seed) {
    return detail::call<NDArrayViewPtr>("NDArrayView.Random", {{"initializerType", kind},
                                                               {"dataType", type},
                                                               {"shape", shape},
                                                               {"centre", centre},
                                                               {"scale", scale},
                                                               {"seed", seed}});
  }

  bool IsBorrowed() const { return is_borrowed_; }
  const char* Bytes() const { return static_cast<const char*>(storage_(false)) + offset_; }
  char* WritableBytes() {
    if (read_only_) throw std::invalid_argument("the array is read-only");
    return static_cast<char*>(storage_(true)) + offset_;
  }

  cntk::compat::Sequences Whole() const {
    cntk::compat::Sequences data;
    data.type = type_ == DataType::Double ? CNTK_TYPE_FLOAT64 : CNTK_TYPE_FLOAT32;
    data.values = Bytes();
    data.sample.assign(shape_.Dimensions().rbegin(), shape_.Dimensions().rend());
    data.starts = {0, 1};
    return data;
  }
  void Fill(const cntk::compat::Sequences& data) {
    if (data.size() != shape_.TotalSize())
      throw std::invalid_argument(std::to_string(data.size()) + " values don't fill the shape " +
                                  detail::narrow(shape_.AsString()));
    type_ == DataType::Double ? data.copy_to(WritableDataBuffer<double>()) : data.copy_to(WritableDataBuffer<float>());
  }
  /// Here `data.sample` is the whole shape. The result keeps the elements alive, unless they are borrowed.
  detail::Datum Packed(const cntk::compat::Sequences& data) const {
    struct Kept {
      cntk::compat::Sequences data;
      Storage storage;
      cntk_tensor tensor;
    };
    const auto kept = std::make_shared<Kept>(Kept{data, storage_, {}});
    kept->tensor = kept->data.plain(kept->data.sample, !data.starts.empty());
    return detail::Datum::Of(CNTK_DATUM_TENSOR, 0, std::shared_ptr<const void>(kept, &kept->tensor));
  }

  DataType type_;
  NDShape shape_;
  Storage storage_;
  size_t offset_ = 0;  // in bytes
  bool read_only_ = false;
  bool is_borrowed_ = false;
};

namespace Internal {
inline bool AreEqual(const NDArrayView& first, const NDArrayView& second, double relative = 0, double absolute = 0) {
  if (first.Shape() != second.Shape() || first.GetDataType() != second.GetDataType()) return false;
  const auto at = [](const NDArrayView& array, size_t i) {
    return array.GetDataType() == DataType::Double ? array.DataBuffer<double>()[i] : array.DataBuffer<float>()[i];
  };
  for (size_t i = 0; i < first.Shape().TotalSize(); ++i) {
    if (!(std::abs(at(first, i) - at(second, i)) <= std::max(absolute, relative * std::abs(at(first, i)))))
      return false;
  }
  return true;
}
}  // namespace Internal

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
