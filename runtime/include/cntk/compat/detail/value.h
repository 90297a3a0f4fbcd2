// Part of CNTKLibrary.h.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
#include "device.h"
#include "variable.h"

namespace CNTK {

using SparseIndexType = int;
class NDArrayView;
class Value;
using NDArrayViewPtr = std::shared_ptr<NDArrayView>;
using ValuePtr = std::shared_ptr<Value>;

template <typename T, typename... Arguments>
std::shared_ptr<T> MakeSharedObject(Arguments&&... arguments) {
  return std::make_shared<T>(std::forward<Arguments>(arguments)...);
}

/// A dense array in host memory.
class NDArrayView final {
 public:
  /// Of zeros.
  NDArrayView(DataType type, const NDShape& shape, const DeviceDescriptor& /*device*/)
      : type_(type),
        shape_(shape),
        own_(shape.TotalSize() / (type == DataType::Double ? 1 : 2) + 1),
        data_(own_.data()) {}
  /// Over the caller's elements, which must outlive it.
  template <typename ElementType>
  NDArrayView(const NDShape& shape, const ElementType* elements, size_t count, const DeviceDescriptor& device,
              bool /*read_only*/ = false)
      : type_(AsDataType<ElementType>()), shape_(shape), data_(const_cast<ElementType*>(elements)) {
    if (device.Type() != DeviceKind::CPU) throw std::invalid_argument("for buffers on a GPU, use cntk/eval.h");
    if (count < shape.TotalSize())
      throw std::invalid_argument("the buffer is smaller than the shape " + cntk::compat::narrow(shape.AsString()));
  }
  template <typename Container, typename = typename Container::value_type>  // NOLINT(*-redundant-typename): C++11
  NDArrayView(const NDShape& shape, Container& elements, bool read_only = false)
      : NDArrayView(shape, elements.data(), elements.size(), DeviceDescriptor::CPUDevice(), read_only) {}
  NDArrayView(const NDArrayView&) = delete;
  NDArrayView& operator=(const NDArrayView&) = delete;

  const NDShape& Shape() const { return shape_; }
  DataType GetDataType() const { return type_; }
  DeviceDescriptor Device() const { return DeviceDescriptor::CPUDevice(); }

  template <typename ElementType>
  const ElementType* DataBuffer() const {
    if (AsDataType<ElementType>() != type_) throw std::invalid_argument("the array has another element type");
    return static_cast<const ElementType*>(data_);
  }
  template <typename ElementType>
  ElementType* WritableDataBuffer() {
    return const_cast<ElementType*>(DataBuffer<ElementType>());
  }
  void CopyFrom(const NDArrayView& source) { Fill(source.Whole()); }

 private:
  friend class Value;

  cntk::compat::Sequences Whole() const {
    cntk::compat::Sequences data;
    data.type = type_ == DataType::Double ? CNTK_TYPE_FLOAT64 : CNTK_TYPE_FLOAT32;
    data.values = data_;
    data.sample.assign(shape_.Dimensions().rbegin(), shape_.Dimensions().rend());
    data.starts = {0, 1};
    return data;
  }
  void Fill(const cntk::compat::Sequences& data) {
    if (data.size() != shape_.TotalSize())
      throw std::invalid_argument(std::to_string(data.size()) + " values don't fill the shape " +
                                  cntk::compat::narrow(shape_.AsString()));
    type_ == DataType::Double ? data.copy_to(static_cast<double*>(data_)) : data.copy_to(static_cast<float*>(data_));
  }

  DataType type_;
  NDShape shape_;
  std::vector<double> own_;  // for either type
  void* data_;
};

/// A batch of sequences. It is in host memory whatever device is named, and is copied to a GPU when it is evaluated.
class Value {
  using Sequences = cntk::compat::Sequences;
  using Flags = std::vector<bool>;
  using Indices = std::vector<size_t>;
  using Where = const DeviceDescriptor&;

 public:
  /// As a one-hot index, a sample of zeros.
  enum : size_t { OneHotSkip = 0xffffffff };

  /// The array's shape is a sample's, followed by the dynamic axes of the variable that it is used for.
  explicit Value(NDArrayViewPtr array) : shape_(array->Shape()), array_(std::move(array)) {}

  // Dense. `starts` says of each sequence whether it begins here, or goes on from the last call.
  template <typename T>
  static ValuePtr Create(const NDShape& sample, const std::vector<std::vector<T>>& sequences, const Flags& starts,
                         Where, bool = false) {
    Sequences layout = Empty(sample, starts, sequences.size());
    for (const std::vector<T>& frames : sequences)
      layout.starts.push_back(
          layout.starts.back() +
          Sequences::single("a sequence", frames.data(), frames.size(), layout.sample, true).starts[1]);
    ValuePtr value = Made(layout, AsDataType<T>(), layout.size(), CNTK_LAYOUT_SEQUENCE);
    T* next = value->array_->WritableDataBuffer<T>();
    for (const std::vector<T>& frames : sequences) next = std::copy(frames.begin(), frames.end(), next);
    return value;
  }
  template <typename T>
  static ValuePtr CreateBatch(const NDShape& sample, const std::vector<T>& samples, Where device, bool = false) {
    ValuePtr value = CreateSequence(sample, samples, device);
    value->SplitIntoSamples();
    return value;
  }
  template <typename T>
  static ValuePtr CreateSequence(const NDShape& sample, const std::vector<T>& frames, bool starts, Where device,
                                 bool = false) {
    return Create(sample, std::vector<std::vector<T>>(1, frames), Flags(1, starts), device);
  }

  // One-hot.
  template <typename T>
  static ValuePtr Create(const NDShape& sample, const std::vector<Indices>& sequences, const Flags& starts, Where,
                         bool = false) {
    Sequences layout = Empty(sample, starts, sequences.size());
    layout.row_starts = {0};
    for (const Indices& frames : sequences) {
      for (const size_t index : frames) {
        if (index != OneHotSkip) layout.columns.push_back(index);
        layout.row_starts.push_back(layout.columns.size());
      }
      layout.starts.push_back(layout.row_starts.size() - 1);
    }
    ValuePtr value = Made(layout, AsDataType<T>(), layout.columns.size(), CNTK_LAYOUT_SEQUENCE);
    std::fill_n(value->array_->WritableDataBuffer<T>(), layout.columns.size(), T(1));
    return value;
  }
  template <typename T>
  static ValuePtr Create(size_t width, const std::vector<Indices>& sequences, const Flags& starts, Where device,
                         bool = false) {
    return Create<T>(NDShape{width}, sequences, starts, device);
  }
  template <typename T>
  static ValuePtr CreateBatch(size_t width, const Indices& samples, Where device, bool = false) {
    ValuePtr value = CreateSequence<T>(width, samples, true, device);
    value->SplitIntoSamples();
    return value;
  }
  template <typename T>
  static ValuePtr CreateSequence(size_t width, const Indices& frames, bool starts, Where device, bool = false) {
    return Create<T>(width, std::vector<Indices>(1, frames), Flags(1, starts), device);
  }

  // Sparse: frame t has the entries from frame_starts[t] to frame_starts[t + 1].
  template <typename T>
  static ValuePtr CreateSequence(const NDShape& sample, size_t frames, const SparseIndexType* frame_starts,
                                 const SparseIndexType* indices, const T* entries, size_t count, bool starts, Where,
                                 bool = false) {
    if (static_cast<size_t>(frame_starts[frames]) != count)
      throw std::invalid_argument("the last of the starts must be the number of entries");
    Sequences layout = Empty(sample, Flags(1, starts), 1);
    layout.starts.push_back(frames);
    layout.row_starts.assign(frame_starts, frame_starts + frames + 1);
    layout.columns.assign(indices, indices + count);
    ValuePtr value = Made(layout, AsDataType<T>(), count, CNTK_LAYOUT_SEQUENCE);
    std::copy_n(entries, count, value->array_->WritableDataBuffer<T>());
    return value;
  }
  template <typename T>
  static ValuePtr CreateSequence(size_t width, size_t frames, const SparseIndexType* frame_starts,
                                 const SparseIndexType* indices, const T* entries, size_t count, bool starts,
                                 Where device, bool = false) {
    return CreateSequence(NDShape{width}, frames, frame_starts, indices, entries, count, starts, device);
  }

  // The same without flags, and under their other names.
  template <typename T>
  static ValuePtr Create(const NDShape& sample, const std::vector<std::vector<T>>& sequences, Where device,
                         bool = false) {
    return Create(sample, sequences, Flags(), device);
  }
  template <typename T, typename Sample = NDShape>
  static ValuePtr Create(const Sample& sample, const std::vector<Indices>& sequences, Where device, bool = false) {
    return Create<T>(sample, sequences, Flags(), device);
  }
  template <typename T>
  static ValuePtr CreateSequence(const NDShape& sample, const std::vector<T>& frames, Where device, bool = false) {
    return CreateSequence(sample, frames, true, device);
  }
  template <typename T>
  static ValuePtr CreateSequence(size_t width, const Indices& frames, Where device, bool = false) {
    return CreateSequence<T>(width, frames, true, device);
  }
  template <typename T, typename Sample = NDShape>
  static ValuePtr CreateSequence(const Sample& sample, size_t frames, const SparseIndexType* frame_starts,
                                 const SparseIndexType* indices, const T* entries, size_t count, Where device,
                                 bool = false) {
    return CreateSequence(sample, frames, frame_starts, indices, entries, count, true, device);
  }
  template <typename T>
  static ValuePtr CreateBatchOfSequences(const NDShape& sample, const std::vector<std::vector<T>>& sequences,
                                         const Flags& starts, Where device, bool = false) {
    return Create(sample, sequences, starts, device);
  }
  template <typename T>
  static ValuePtr CreateBatchOfSequences(const NDShape& sample, const std::vector<std::vector<T>>& sequences,
                                         Where device, bool = false) {
    return Create(sample, sequences, Flags(), device);
  }
  template <typename T>
  static ValuePtr CreateBatchOfSequences(size_t width, const std::vector<Indices>& sequences, const Flags& starts,
                                         Where device, bool = false) {
    return Create<T>(width, sequences, starts, device);
  }
  template <typename T>
  static ValuePtr CreateBatchOfSequences(size_t width, const std::vector<Indices>& sequences, Where device,
                                         bool = false) {
    return Create<T>(width, sequences, Flags(), device);
  }

  /// A sample's, then the longest sequence, then the batch.
  const NDShape& Shape() const { return shape_; }
  DataType GetDataType() const { return array_->GetDataType(); }
  DeviceDescriptor Device() const { return array_->Device(); }
  bool IsSparse() const { return !layout_.row_starts.empty(); }

  /// Sequences of unequal length come as a copy, padded with zeros.
  NDArrayViewPtr Data() const {
    if (IsSparse()) throw std::runtime_error("a sparse value can't be read back");
    if (array_->Shape() == shape_) return array_;
    NDArrayViewPtr padded = MakeSharedObject<NDArrayView>(GetDataType(), shape_, Device());
    const size_t element = GetDataType() == DataType::Double ? sizeof(double) : sizeof(float);
    const size_t frame = cntk::compat::product(layout_.sample) * element;
    const char* packed = static_cast<const char*>(array_->data_);
    for (size_t i = 0; i < layout_.count(); ++i) {
      std::copy(packed + layout_.starts[i] * frame, packed + layout_.starts[i + 1] * frame,
                static_cast<char*>(padded->data_) + i * (shape_.TotalSize() / layout_.count()) * element);
    }
    return padded;
  }

  template <typename T>
  void CopyVariableValueTo(const Variable& variable, std::vector<std::vector<T>>& sequences) const {
    if (IsSparse()) throw std::runtime_error("a sparse value can't be read back");
    const Sequences data = As(variable);
    const int64_t width = cntk::compat::product(data.sample);
    const T* packed = array_->DataBuffer<T>();
    sequences.resize(data.count());
    for (size_t i = 0; i < data.count(); ++i)
      sequences[i].assign(packed + data.starts[i] * width, packed + data.starts[i + 1] * width);
  }
  /// Of samples that are one-hot, as Hardmax gives.
  void CopyVariableValueTo(const Variable& variable, std::vector<Indices>& sequences) const {
    if (IsSparse()) throw std::runtime_error("a sparse value can't be read back");
    const Sequences data = As(variable);
    const int64_t width = cntk::compat::product(data.sample);
    std::vector<double> packed(data.size());
    data.copy_to(packed.data());
    sequences.assign(data.count(), Indices());
    for (size_t i = 0; i < data.count(); ++i) {
      for (int64_t frame = data.starts[i]; frame < data.starts[i + 1]; ++frame) {
        const double* first = packed.data() + frame * width;
        const int64_t index = std::find(first, first + width, 1.0) - first;
        if (index == width || std::count(first, first + width, 0.0) != width - 1)
          throw std::runtime_error("a sample is not one-hot");
        sequences[i].push_back(index);
      }
    }
  }

 private:
  friend class Function;

  static Sequences Empty(const NDShape& sample, const Flags& starts, size_t count) {
    if (!starts.empty() && starts.size() != count)
      throw std::invalid_argument("there must be one flag for each sequence");
    Sequences layout;
    layout.sample.assign(sample.Dimensions().rbegin(), sample.Dimensions().rend());
    layout.starts = {0};
    layout.resets.assign(starts.begin(), starts.end());
    return layout;
  }

  /// With room for `count` elements.
  static ValuePtr Made(const Sequences& layout, DataType type, size_t count, cntk_layout axes) {
    const NDShape shape = cntk::compat::padded_shape(layout, axes);
    const bool has_no_gaps = layout.row_starts.empty() && shape.TotalSize() == count;
    ValuePtr value = MakeSharedObject<Value>(
        MakeSharedObject<NDArrayView>(type, has_no_gaps ? shape : NDShape{count}, DeviceDescriptor::CPUDevice()));
    value->shape_ = shape;
    value->layout_ = layout;
    return value;
  }

  void SplitIntoSamples() {
    const int64_t samples = layout_.starts.back();
    layout_.starts.clear();
    for (int64_t i = 0; i <= samples; ++i) layout_.starts.push_back(i);
    layout_.resets.clear();
    shape_ = cntk::compat::padded_shape(layout_, CNTK_LAYOUT_SEQUENCE);
    if (!IsSparse()) array_->shape_ = shape_;
  }

  Sequences As(const Variable& variable) const {
    const Sequences whole = array_->Whole();
    Sequences data = layout_;
    data.type = whole.type;
    data.values = whole.values;
    if (!data.starts.empty()) return data;
    // A bare array is told apart by the variable's axes.
    const size_t rank = std::min(variable.Shape().Rank(), shape_.Rank());
    data.sample.assign(whole.sample.end() - rank, whole.sample.end());
    const size_t length = variable.HasSequenceAxis() && rank < shape_.Rank() ? shape_[rank] : 1;
    if (length == 0) throw std::invalid_argument("an array's sequences can't be empty");
    for (size_t frame = 0; frame <= shape_.SubShape(rank).TotalSize(); frame += length) data.starts.push_back(frame);
    return data;
  }

  static void Store(const Sequences& result, cntk_layout axes, ValuePtr& value) {
    if (value && value->array_->own_.empty()) {
      // The memory is the caller's.
      if (NDShape(cntk::compat::padded_shape(result, axes)).TotalSize() != result.size())
        throw std::invalid_argument("sequences of unequal length can't go into a buffer; pass a null value");
      return value->array_->Fill(result);
    }
    const ValuePtr made =
        Made(result, result.type == CNTK_TYPE_FLOAT64 ? DataType::Double : DataType::Float, result.size(), axes);
    if (value && value->shape_ == made->shape_ && value->array_->Shape() == made->array_->Shape())
      made->array_ = value->array_;
    made->array_->Fill(result);
    if (value) {
      *value = *made;
    } else {
      value = made;
    }
  }

  NDShape shape_;
  NDArrayViewPtr array_;  // the frames, packed; or the entries of a sparse value
  Sequences layout_;      // without its values; it has no starts if the value was made from an array
};

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
