#include "formats/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstring>

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {
namespace {

Extents extents_of(const TensorData& tensor) { return {tensor.extents().begin(), tensor.extents().end()}; }

/// Null unless the elements are of a type that has no DType.
const NarrowType* coded_type(const TensorData& tensor) {
  return is_half_type(tensor.element_type()) ? nullptr : narrow_type(tensor.element_type());
}

size_t stored_size(const TensorData& tensor) {
  const int64_t count = element_count(extents_of(tensor));
  const NarrowType* coded = coded_type(tensor);
  return coded != nullptr ? ceil_div(count * coded->bits, CHAR_BIT) : count * size_of(dtype_of(tensor.element_type()));
}

[[noreturn]] void fail_to_fill(const TensorData& tensor, size_t count, std::string_view unit) {
  fail("the file is damaged: the tensor {} of {} has {} {}", quote(tensor.name()), to_string(extents_of(tensor)), count,
       unit);
}

/// The elements are `stride` bits apart, and the first is in the lowest bits of a byte.
Tensor unpacked(std::string_view bytes, const NarrowType& type, const Extents& extents, int stride) {
  const unsigned codes = 1U << static_cast<unsigned>(type.bits);
  std::vector<double> numbers(codes);
  for (unsigned code = 0; code < codes; ++code) numbers[code] = decoded(type, code);
  const Tensor table = Tensor::copy_of(numbers.data(), DType::f64, {codes}, type.widened);
  const Tensor result(type.widened, extents);
  const size_t width = size_of(type.widened);
  // Integers of 4 bits are the bulk of a language model.
  const size_t pairs = width == 1 && stride == 4 ? result.size() / 2 : 0;
  const auto* numbers_of = table.data<uint8_t>();
  auto* next = result.data<uint8_t>();
  for (const auto byte : std::span(reinterpret_cast<const uint8_t*>(bytes.data()), pairs)) {
    *next++ = numbers_of[byte % 16];
    *next++ = numbers_of[byte / 16];
  }
  for (size_t i = 2 * pairs, bit = i * stride; std::cmp_less(i, result.size()); ++i, bit += stride) {
    uint16_t pair = 0;
    std::memcpy(&pair, &bytes[bit / CHAR_BIT], std::min(sizeof pair, bytes.size() - bit / CHAR_BIT));
    const unsigned code = (unsigned{pair} >> bit % CHAR_BIT) % codes;
    std::memcpy(result.data<char>() + i * width, table.data<char>() + code * width, width);
  }
  return result;
}

Tensor from_bytes(const TensorData& tensor, std::string_view bytes) {
  if (bytes.size() != stored_size(tensor)) fail_to_fill(tensor, bytes.size(), "bytes");
  if (const NarrowType* coded = coded_type(tensor)) return unpacked(bytes, *coded, extents_of(tensor), coded->bits);
  const DType type = dtype_of(tensor.element_type());
  return Tensor::copy_of(bytes.data(), type, extents_of(tensor), computed_as(type));
}

}  // namespace

std::string_view entry_of(const google::protobuf::RepeatedPtrField<Entry>& entries, std::string_view key) {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.key() == key; });
  return found == entries.end() ? std::string_view{} : found->value();
}

FileBytes external_bytes(const TensorData& tensor, const SideFiles& side_files) {
  if (!side_files)
    refuse("the tensor {} is in another file, so the model must be loaded from its path", quote(tensor.name()));
  const auto number = [&](std::string_view key, size_t absent) {
    const std::string_view text = entry_of(tensor.external(), key);
    if (!text.empty() && std::from_chars(text.begin(), text.end(), absent).ptr != text.end())
      fail("the file is damaged: the {} of the tensor {} is {}", key, quote(tensor.name()), quote(text));
    return absent;
  };
  const std::string location(entry_of(tensor.external(), "location"));
  const FileBytes file = side_files(location);
  Budget::count_side_file(file.bytes);
  const size_t offset = number("offset", 0);
  const size_t size = stored_size(tensor);
  if (const size_t length = number("length", size); length != size) fail_to_fill(tensor, length, "bytes");
  if (offset > file.bytes.size() || size > file.bytes.size() - offset)
    fail("{} is truncated or damaged: it ends before the tensor {} does", quote(location), quote(tensor.name()));
  return {file.bytes.substr(offset, size), file.owner};
}

Tensor read_tensor(const TensorData& tensor, const SideFiles& side_files) {
  const DType type = dtype_of(tensor.element_type());
  if (tensor.location() == 1) {
    const FileBytes part = external_bytes(tensor, side_files);
    Tensor result = from_bytes(tensor, part.bytes);
    part.evict(part.bytes);
    return result;
  }
  if (!tensor.raw().empty()) return from_bytes(tensor, tensor.raw());
  const auto copy = [&](const void* numbers, size_t count, DType stored) {
    if (std::cmp_not_equal(count, element_count(extents_of(tensor)))) fail_to_fill(tensor, count, "numbers");
    return Tensor::copy_of(numbers, stored, extents_of(tensor), computed_as(type));
  };
  const auto& integers = tensor.int32s();
  if (const NarrowType* coded = coded_type(tensor)) {
    const std::string bytes(integers.begin(), integers.end());
    if (CHAR_BIT % coded->bits == 0) return from_bytes(tensor, bytes);
    if (std::ssize(bytes) != element_count(extents_of(tensor))) fail_to_fill(tensor, bytes.size(), "numbers");
    return unpacked(bytes, *coded, extents_of(tensor), CHAR_BIT);
  }
  if (type == DType::f32) return copy(tensor.singles().data(), tensor.singles_size(), type);
  if (type == DType::f64) return copy(tensor.doubles().data(), tensor.doubles_size(), type);
  if (type == DType::i64) return copy(tensor.int64s().data(), tensor.int64s_size(), type);
  if (type == DType::u32 || type == DType::u64) return copy(tensor.uint64s().data(), tensor.uint64s_size(), DType::u64);
  if (is_half(type)) return copy(std::vector<uint16_t>(integers.begin(), integers.end()).data(), integers.size(), type);
  return copy(integers.data(), integers.size(), DType::i32);
}

Tensor read_tensor(const SparseData& tensor, const SideFiles& side_files) {
  const Tensor values = read_tensor(tensor.values(), side_files);
  const Ints indices = read_tensor(tensor.indices(), side_files).to_ints();
  const Tensor result = Tensor::filled(values.dtype(), {tensor.extents().begin(), tensor.extents().end()}, 0);
  // An element has one index into all the elements, or one for each axis.
  const Ints strides = tensor.indices().extents_size() == 1 ? Ints{1} : row_major_strides(result.extents());
  if (indices.size() != values.size() * strides.size()) fail_to_fill(tensor.values(), indices.size(), "sparse indices");
  const size_t width = size_of(values.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    Dim place = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      place = place + Dim(indices[i * strides.size() + axis]) * strides[axis];
    if (place.constant() < 0 || place.constant() >= result.size())
      fail("the file is damaged: the sparse tensor {} has an index out of range", quote(tensor.values().name()));
    std::memcpy(result.data<char>() + place.constant() * width, values.data<char>() + i * width, width);
  }
  return result;
}

}  // namespace cntk::onnx
