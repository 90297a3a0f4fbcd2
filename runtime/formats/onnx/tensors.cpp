#include "formats/onnx/tensors.h"

#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {

DType dtype_of(int64_t element_type) {
  switch (element_type) {
    case 1:
      return DType::f32;
    case 2:
      return DType::u8;
    case 3:
      return DType::i8;
    case 6:
      return DType::i32;
    case 7:
      return DType::i64;
    case 9:
      return DType::boolean;
    case 10:
      return DType::f16;
    case 11:
      return DType::f64;
    case 16:
      return DType::bf16;
    default:
      refuse("ONNX's element type {} is not supported", element_type);
  }
}

Tensor read_tensor(const TensorData& tensor) {
  if (tensor.location() == 1)
    refuse("the tensor {} is in another file; external data is not supported", quote(tensor.name()));
  const DType type = dtype_of(tensor.element_type());
  const Extents extents(tensor.extents().begin(), tensor.extents().end());
  const auto copy = [&](const void* elements, size_t bytes, DType stored) {
    if (bytes != element_count(extents) * size_of(stored)) {
      fail("the file is damaged: the tensor {} of {} has {} numbers", quote(tensor.name()), to_string(extents),
           bytes / size_of(stored));
    }
    return Tensor::copy_of(elements, stored, extents, computed_as(type));
  };
  const auto copy_all = [&](const auto& numbers, DType stored) {
    return copy(numbers.data(), numbers.size() * size_of(stored), stored);
  };

  if (tensor.has_raw()) return copy(tensor.raw().data(), tensor.raw().size(), type);
  if (type == DType::f32) return copy_all(tensor.singles(), type);
  if (type == DType::f64) return copy_all(tensor.doubles(), type);
  if (type == DType::i64) return copy_all(tensor.int64s(), type);
  if (is_half(type)) return copy_all(std::vector<uint16_t>(tensor.int32s().begin(), tensor.int32s().end()), type);
  return copy_all(tensor.int32s(), DType::i32);
}

}  // namespace cntk::onnx
