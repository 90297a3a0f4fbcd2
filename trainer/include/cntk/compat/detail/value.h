// Part of CNTKLibrary.h: batches of sequences.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include "variable.h"

namespace CNTK {

class Value;
using ValuePtr = std::shared_ptr<Value>;

/// A batch of sequences. It is in host memory whatever device is named, and is copied to a GPU when it is evaluated.
class Value : public std::enable_shared_from_this<Value> {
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
    ValuePtr value = Create(sample, std::vector<std::vector<T>>(1, samples), Flags(), device);
    value->SplitIntoSamples();
    return value;
  }
  template <typename T>
  static ValuePtr CreateSequence(const NDShape& sample, const std::vector<T>& frames, bool starts, Where device,
                                 bool = false) {
    return Create(sample, std::vector<std::vector<T>>(1, frames), Flags(1, starts), device);
  }

  // An array for each sequence.
  static ValuePtr Create(const NDShape& sample, const std::vector<NDArrayViewPtr>& sequences, const Flags& starts,
                         Where device, bool = false, bool = false) {
    const bool is_double = !sequences.empty() && sequences[0]->GetDataType() == DataType::Double;
    return is_double ? Create(sample, Elements<double>(sequences), starts, device)
                     : Create(sample, Elements<float>(sequences), starts, device);
  }
  static ValuePtr Create(const NDShape& sample, const std::vector<NDArrayViewPtr>& sequences, Where device,
                         bool = false) {
    return Create(sample, sequences, Flags(), device);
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
    return Unmarked(CreateSequence(sample, frames, true, device));
  }
  template <typename T>
  static ValuePtr CreateSequence(size_t width, const Indices& frames, Where device, bool = false) {
    return Unmarked(CreateSequence<T>(width, frames, true, device));
  }
  template <typename T, typename Sample = NDShape>
  static ValuePtr CreateSequence(const Sample& sample, size_t frames, const SparseIndexType* frame_starts,
                                 const SparseIndexType* indices, const T* entries, size_t count, Where device,
                                 bool = false) {
    return Unmarked(CreateSequence(sample, frames, frame_starts, indices, entries, count, true, device));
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
  StorageFormat GetStorageFormat() const { return IsSparse() ? StorageFormat::SparseCSC : StorageFormat::Dense; }
  bool IsReadOnly() const { return array_->IsReadOnly(); }
  bool IsValid() const { return true; }
  /// Does nothing: a value never borrows the library's memory.
  void Erase() {}
  std::wstring AsString() const { return L"Value(" + shape_.AsString() + L")"; }
  /// How many samples it would take to pad each sequence to the longest.
  size_t MaskedCount() const {
    return layout_.starts.empty() ? 0 : shape_.SubShape(layout_.sample.size()).TotalSize() - layout_.starts.back();
  }

  ValuePtr Alias(bool = false) const { return MakeSharedObject<Value>(*this); }
  ValuePtr DeepClone(bool read_only = false) const {
    ValuePtr copy = Alias();
    copy->array_ = array_->DeepClone(read_only);
    return copy;
  }
  void CopyFrom(const Value& source) {
    if (source.shape_ != shape_) throw std::invalid_argument("the values differ in shape");
    Take(*source.DeepClone());
  }
  template <typename T>
  T AsScalar() const {
    return Data()->AsScalar<T>();
  }

  /// Sparse data, and sequences of unequal length, come as a dense copy that is padded with zeros.
  NDArrayViewPtr Data() const {
    if (IsSparse()) return Dense()->Data();
    if (array_->Shape() == shape_) return array_;
    NDArrayViewPtr padded = MakeSharedObject<NDArrayView>(GetDataType(), shape_, Device());
    const size_t element = DataTypeSize(GetDataType());
    const size_t frame = cntk::compat::product(layout_.sample) * element;
    const char* packed = array_->Bytes();
    for (size_t i = 0; i < layout_.count(); ++i) {
      std::copy(packed + layout_.starts[i] * frame, packed + layout_.starts[i + 1] * frame,
                padded->WritableBytes() + i * (shape_.TotalSize() / layout_.count()) * element);
    }
    return padded;
  }

  template <typename T>
  void CopyVariableValueTo(const Variable& variable, std::vector<std::vector<T>>& sequences) const {
    if (IsSparse()) return Dense()->CopyVariableValueTo(variable, sequences);
    const Sequences data = As(variable);
    const int64_t width = cntk::compat::product(data.sample);
    const T* packed = array_->DataBuffer<T>();
    sequences.resize(data.count());
    for (size_t i = 0; i < data.count(); ++i)
      sequences[i].assign(packed + data.starts[i] * width, packed + data.starts[i + 1] * width);
  }
  /// Of samples that are one-hot, as Hardmax gives.
  void CopyVariableValueTo(const Variable& variable, std::vector<Indices>& sequences) const {
    if (IsSparse()) return Dense()->CopyVariableValueTo(variable, sequences);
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

  /// It points into this value.
  detail::Datum For(const Variable& variable) const {
    Sequences data = As(variable);
    data.sample.insert(data.sample.begin(), data.starts.back());
    detail::Ints continues = continues_;
    for (const uint8_t begins : data.resets)
      continues.push_back(begins != 0 ? -1 : static_cast<int64_t>(continues.size()));
    return array_->Packed(data).With(continues);
  }
  static ValuePtr Unpack(const cntk_datum& datum) {
    const cntk_tensor& tensor = *static_cast<const cntk_tensor*>(datum.pointer);
    const auto axes = static_cast<cntk_layout>(datum.integer);
    Sequences layout = Sequences::of(tensor, axes != CNTK_LAYOUT_TENSOR);
    Sequences stored = layout;
    if (tensor.row_starts != nullptr) {
      layout.row_starts.assign(tensor.row_starts, tensor.row_starts + layout.starts.back() + 1);
      layout.columns.assign(tensor.columns, tensor.columns + layout.row_starts.back());
      stored.sample.clear();
      stored.starts = {0, layout.row_starts.back()};
    }
    ValuePtr value =
        Made(layout, tensor.type == CNTK_TYPE_FLOAT64 ? DataType::Double : DataType::Float, stored.size(), axes);
    value->array_->Fill(stored);
    value->continues_ = detail::unpack<detail::Ints>(datum);
    return value;
  }
  /// A null value is replaced, and any other is overwritten.
  static void Store(const cntk_datum& result, ValuePtr& value) {
    if (value) return value->Take(*Unpack(result));
    value = Unpack(result);
  }

 private:
  static ValuePtr Unmarked(ValuePtr value) {
    value->layout_.resets.clear();
    return value;
  }

  template <typename T>
  static std::vector<std::vector<T>> Elements(const std::vector<NDArrayViewPtr>& arrays) {
    std::vector<std::vector<T>> all;
    for (const NDArrayViewPtr& array : arrays)
      all.emplace_back(array->DataBuffer<T>(), array->DataBuffer<T>() + array->Shape().TotalSize());
    return all;
  }

  ValuePtr Dense() const {
    Sequences layout = layout_;
    layout.row_starts = layout.columns = {};
    ValuePtr dense = Made(layout, GetDataType(), layout.size(), CNTK_LAYOUT_SEQUENCE);
    const size_t element = DataTypeSize(GetDataType());
    const int64_t width = cntk::compat::product(layout.sample);
    for (int64_t row = 0; row < layout.starts.back(); ++row) {
      for (int64_t i = layout_.row_starts[row]; i < layout_.row_starts[row + 1]; ++i) {
        if (layout_.columns[i] < 0 || layout_.columns[i] >= width)
          throw std::invalid_argument("an index is out of range");
        std::copy_n(array_->Bytes() + i * element, element,
                    dense->array_->WritableBytes() + (row * width + layout_.columns[i]) * element);
      }
    }
    return dense;
  }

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
    if (!IsSparse()) array_ = array_->AsShape(shape_);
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

  void Take(const Value& other) {
    if (array_->IsBorrowed()) {
      if (other.MaskedCount() != 0)
        throw std::invalid_argument("sequences of unequal length can't go into a buffer; pass a null value");
      return array_->CopyFrom(*other.Data());
    }
    const NDArrayViewPtr own = array_;
    *this = other;
    if (own->Shape() != other.array_->Shape()) return;
    own->CopyFrom(*other.array_);
    array_ = own;
  }

  NDShape shape_;
  NDArrayViewPtr array_;    // the frames, packed; or the entries of a sparse value
  Sequences layout_;        // without its values; it has no starts if the value was made from an array
  detail::Ints continues_;  // from a reader that truncates sequences
};

namespace Internal {
inline bool AreEqual(const Value& first, const Value& second, double relative = 0, double absolute = 0) {
  return AreEqual(*first.Data(), *second.Data(), relative, absolute);
}
}  // namespace Internal

namespace detail {

using Values = std::unordered_map<Variable, ValuePtr>;

inline Datum feeds(const Values& values) {
  std::vector<std::pair<Variable, Datum>> all;
  for (const auto& each : values) all.emplace_back(each.first, each.second ? each.second->For(each.first) : Datum());
  return all;
}

/// In an order that does not depend on the map's.
inline std::vector<Variable> keys(const Values& values) {
  std::vector<Variable> all;
  for (const auto& each : values) all.push_back(each.first);
  std::sort(all.begin(), all.end(),
            [](const Variable& a, const Variable& b) { return a.GetHashValue() < b.GetHashValue(); });
  return all;
}

/// The results from `first` on are for its keys().
inline void store(const cntk_datum& results, Values& values, size_t first = 0) {
  for (const Variable& key : keys(values)) {
    if (first < results.count) Value::Store(results.items[first++], values[key]);
  }
}

}  // namespace detail
}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
