#include "base/tensor.h"

#include <algorithm>
#include "base/budget.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/text.h"

namespace cntk {

int64_t element_count(std::span<const int64_t> extents) {
  constexpr int64_t kLimit = int64_t{1} << 40;
  // Even an empty tensor has strides, which must not overflow.
  int64_t count = 1;
  for (const int64_t extent : extents) {
    if (extent < 0 || __builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > kLimit) {
      fail("the shape {} is impossible", to_string(extents));
    }
  }
  return std::ranges::count(extents, 0) == 0 ? count : 0;
}

Ints row_major_strides(std::span<const int64_t> extents) {
  Ints strides(extents.size(), 1);
  for (size_t axis = extents.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * extents[axis - 1];
  return strides;
}

std::string to_string(std::span<const int64_t> extents) {
  std::vector<std::string> parts;
  for (const int64_t extent : extents) parts.push_back(std::to_string(extent));
  return "[" + join(parts) + "]";
}

Tensor::Tensor(DType dtype, Extents extents)
    : dtype_(dtype), extents_(std::move(extents)), size_(element_count(extents_)) {
  Budget::spend(Resource::tensor_bytes, static_cast<int64_t>(bytes()));
  storage_ = allocate_aligned(bytes());
  prefault(storage_.get(), bytes());
}

Tensor Tensor::filled(DType dtype, Extents extents, double value) {
  Tensor tensor(dtype, std::move(extents));
  convert(&value, DType::f64, 0, tensor.data(), dtype, 1, tensor.size());
  return tensor;
}

Tensor Tensor::copy_of(const void* elements, DType stored, Extents extents, DType dtype) {
  Tensor tensor(dtype, std::move(extents));
  convert(elements, stored, 1, tensor.data(), dtype, 1, tensor.size());
  return tensor;
}

Tensor Tensor::over(std::shared_ptr<std::byte> elements, DType dtype, Extents extents) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(extents);
  tensor.extents_ = std::move(extents);
  tensor.storage_ = std::move(elements);
  return tensor;
}

Tensor Tensor::of(const Ints& values) { return copy_of(values.data(), DType::i64, {std::ssize(values)}, DType::i64); }

Tensor Tensor::reshaped(Extents extents) const {
  if (element_count(extents) != size_) fail("{} can't be reshaped to {}", to_string(extents_), to_string(extents));
  Tensor tensor = *this;
  tensor.extents_ = std::move(extents);
  return tensor;
}

Tensor Tensor::converted(DType dtype) const {
  return dtype == dtype_ ? *this : copy_of(data(), dtype_, extents_, dtype);
}

double Tensor::at(int64_t index) const {
  if (index < 0 || index >= size_) fail("a tensor of shape {} has no element {}", to_string(extents_), index);
  double value = 0;
  convert(storage_.get() + index * size_of(dtype_), dtype_, 1, &value, DType::f64, 1, 1);
  return value;
}

Ints Tensor::to_ints() const {
  Ints values(size_);
  convert(data(), dtype_, 1, values.data(), DType::i64, 1, size_);
  return values;
}

std::vector<double> Tensor::to_doubles() const {
  std::vector<double> values(size_);
  convert(data(), dtype_, 1, values.data(), DType::f64, 1, size_);
  return values;
}

}  // namespace cntk
