#include "formats/onnx/tensors.h"

#include <algorithm>
#include <array>
#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {

namespace {

/// In the order of DType.
constexpr std::array kElementTypes{1, 11, 10, 16, 7, 6, 3, 2, 9, 5, 4, 12, 13};

FileBytes external_bytes(const TensorData& tensor, const SideFiles& side_files, size_t size) {
  if (!side_files)
    refuse("the tensor {} is in another file, so the model must be loaded from its path", quote(tensor.name()));
  const FileBytes file = side_files(std::string(entry_of(tensor.external(), "location")));
  const size_t offset = std::strtoull(std::string(entry_of(tensor.external(), "offset")).c_str(), nullptr, 10);
  return {file.bytes.substr(std::min(offset, file.bytes.size()), size), file.owner};
}

}  // namespace

DType dtype_of(int64_t element_type) {
  const auto* found = std::ranges::find(kElementTypes, element_type);
  if (found == kElementTypes.end()) refuse("ONNX's element type {} is not supported", element_type);
  return static_cast<DType>(found - kElementTypes.begin());
}

int32_t element_type_of(DType dtype) { return kElementTypes[static_cast<size_t>(dtype)]; }

std::string_view entry_of(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key) {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.key() == key; });
  return found == entries.end() ? std::string_view{} : found->value();
}

Tensor read_tensor(const TensorData& tensor, const SideFiles& side_files) {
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

  if (tensor.location() == 1) {
    const FileBytes part = external_bytes(tensor, side_files, element_count(extents) * size_of(type));
    Tensor result = copy(part.bytes.data(), part.bytes.size(), type);
    part.evict(part.bytes);
    return result;
  }
  if (tensor.has_raw()) return copy(tensor.raw().data(), tensor.raw().size(), type);
  if (type == DType::f32) return copy_all(tensor.singles(), type);
  if (type == DType::f64) return copy_all(tensor.doubles(), type);
  if (type == DType::i64) return copy_all(tensor.int64s(), type);
  if (is_half(type)) return copy_all(std::vector<uint16_t>(tensor.int32s().begin(), tensor.int32s().end()), type);
  return copy_all(tensor.int32s(), DType::i32);
}

}  // namespace cntk::onnx
