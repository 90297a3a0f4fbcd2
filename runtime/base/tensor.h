#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace cntk {

using Ints = std::vector<int64_t>;

/// The sizes of a tensor's axes, row-major.
using Extents = Ints;

/// Fails on a negative size, or on a count that no memory could hold.
int64_t element_count(std::span<const int64_t> extents);
Ints row_major_strides(std::span<const int64_t> extents);
std::string to_string(std::span<const int64_t> extents);

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

/// Uninitialised host memory, aligned for any vector instruction.
std::shared_ptr<std::byte> allocate_aligned(size_t bytes);

/// A dense array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() : Tensor(DType::f32, {0}) {}
  /// The elements are uninitialised.
  Tensor(DType dtype, Extents extents);

  static Tensor filled(DType dtype, Extents extents, double value);
  /// Copies elements of type `stored`, which need no alignment, and converts them to `dtype`.
  static Tensor copy_of(const void* elements, DType stored, Extents extents, DType dtype);
  static Tensor of(const Ints& values);
  /// Uses aligned elements in place. They may be read-only.
  static Tensor over(std::shared_ptr<std::byte> elements, DType dtype, Extents extents);

  DType dtype() const { return dtype_; }
  const Extents& extents() const { return extents_; }
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * size_of(dtype_); }
  const std::shared_ptr<std::byte>& storage() const { return storage_; }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(static_cast<void*>(storage_.get()));
  }

  Tensor reshaped(Extents extents) const;
  /// Shares the elements when the type is already `dtype`.
  Tensor converted(DType dtype) const;
  double at(int64_t index) const;
  Ints to_ints() const;
  std::vector<double> to_doubles() const;

 private:
  DType dtype_;
  Extents extents_;
  int64_t size_;
  std::shared_ptr<std::byte> storage_;
};

}  // namespace cntk
