#include "data/formats/numpy_files.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kSuffix = ".npy";
constexpr auto kTypeCodes =
    std::to_array<std::pair<std::string_view, DType>>({{"<f4", DType::f32},
                                                       {"<f8", DType::f64},
                                                       {"<f2", DType::f16},
                                                       {"<i8", DType::i64},
                                                       {"<i4", DType::i32},
                                                       {"|i1", DType::i8},
                                                       {"|u1", DType::u8},
                                                       {"|b1", DType::boolean},
                                                       {"<i2", DType::i16},
                                                       {"<u2", DType::u16},
                                                       {"<u4", DType::u32},
                                                       {"<u8", DType::u64},
                                                       // NumPy saves the bfloat16 of ml_dtypes as two bytes of no type.
                                                       {"<V2", DType::bf16}});

/// What follows a key of the header, which is a Python dictionary.
std::string_view entry(std::string_view header, std::string_view key) {
  const size_t at = header.find_first_not_of(" \t:", header.find(':', header.find(key)));
  if (at == std::string_view::npos) fail("the array's header is damaged: it has no {}", key);
  return header.substr(at);
}

/// What the quotes or brackets that begin the text enclose.
std::string_view enclosed(std::string_view text) {
  const size_t end = text.find(text[0] == '(' ? ')' : text[0] == '[' ? ']' : text[0], 1);
  if (end == std::string_view::npos) fail("the array's header is damaged: {} is never closed", quote(text));
  return text.substr(1, end - 1);
}

Extents shape_in(std::string_view header) {
  Extents extents;
  // Python 2 wrote an L after a long integer.
  for (const std::string_view word : words_of(enclosed(entry(header, "shape")), ", \tL")) {
    if (std::from_chars(word.begin(), word.end(), extents.emplace_back(-1)).ptr != word.end())
      fail("the array's header is damaged: {} is not a size", quote(word));
  }
  return extents;
}

void swap_bytes(const Tensor& array) {
  const size_t step = size_of(array.dtype());
  for (size_t at = 0; at < array.bytes(); at += step)
    std::reverse(array.data<char>() + at, array.data<char>() + at + step);
}

Tensor from_column_major(const Tensor& stored) {
  const Extents& extents = stored.extents();
  const Tensor result(stored.dtype(), extents);
  const size_t step = size_of(stored.dtype());
  const Ints strides = row_major_strides(extents);
  for (int64_t from = 0; from < stored.size(); ++from) {
    int64_t to = 0;
    for (int64_t axis = 0, rest = from; axis < std::ssize(extents); rest /= extents[axis++])
      to += rest % extents[axis] * strides[axis];
    std::memcpy(result.data<char>() + to * step, stored.data<char>() + from * step, step);
  }
  return result;
}

Tensor parse_npy(std::string_view bytes) {
  constexpr size_t kLengthAt = 8;
  if (!bytes.starts_with(kMagic) || bytes.size() < kLengthAt + sizeof(uint32_t)) fail("this is not a NumPy array");
  uint32_t length = 0;
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  std::memcpy(&length, bytes.data() + kLengthAt, length_bytes);
  const std::string_view header = bytes.substr(kLengthAt + length_bytes, length);
  bytes.remove_prefix(kLengthAt + length_bytes + header.size());

  const std::string_view code = enclosed(entry(header, "descr"));
  const std::string_view kind = code.substr(code.find_first_of("<>=|") == 0 ? 1 : 0);
  const auto* type = std::ranges::find(kTypeCodes, kind, [](const auto& known) { return known.first.substr(1); });
  if (type == kTypeCodes.end())
    refuse("the element type {} is not supported; convert the array with astype('float32')", quote(code));
  const Extents extents = shape_in(header);
  if (bytes.size() != element_count(extents) * size_of(type->second)) {
    fail("the array is truncated or damaged: {} of {} does not take {} bytes", to_string(extents),
         name_of(type->second), bytes.size());
  }
  const Tensor stored = Tensor::copy_of(bytes.data(), type->second, extents, type->second);
  if (code.starts_with('>')) swap_bytes(stored);
  return entry(header, "fortran_order").starts_with("True") ? from_column_major(stored) : stored;
}

std::string header_of(const ArraySource& array) {
  constexpr int64_t kAlignment = 64;
  std::string sizes;
  for (const int64_t size : std::span(array.extents).first(array.extents.size() - (array.is_text ? 1 : 0)))
    sizes += format("{},", size);
  const auto* type = std::ranges::find(kTypeCodes, array.dtype, [](const auto& known) { return known.second; });
  std::string text = format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                            array.is_text ? format("|S{}", array.extents.back()) : std::string(type->first), sizes);
  const int64_t preamble = std::ssize(kMagic) + 4;
  text.resize(round_up(preamble + std::ssize(text) + 1, kAlignment) - preamble - 1, ' ');
  text += '\n';
  return std::string(kMagic) +
         std::string{1, 0, static_cast<char>(text.size() % 256), static_cast<char>(text.size() / 256)} + text;
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::string& path, int flags) {
  int code = 0;
  const std::string resolved = resolved_path(path);
  Archive archive(zip_open(system_path(resolved.empty() ? path : resolved).c_str(), flags, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string message = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("{}: can't be opened: {}", path, message);
}

/// Feeds libzip one array, as it asks for it.
struct Member {
  static zip_int64_t serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& member = *static_cast<Member*>(self);
    switch (command) {
      case ZIP_SOURCE_READ:
        return member.read({static_cast<std::byte*>(data), length});
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = member.size;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        std::ranges::copy(std::array{ZIP_ER_READ, EIO}, static_cast<int*>(data));
        return 2 * sizeof(int);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      default:
        return 0;
    }
  }

  zip_int64_t read(std::span<std::byte> buffer) noexcept try {
    const bool in_header = position < header.size();
    buffer = buffer.first(std::min(buffer.size(), (in_header ? header.size() : size) - position));
    if (in_header) {
      std::memcpy(buffer.data(), header.data() + position, buffer.size());
    } else {
      array.fill(buffer);
    }
    position += buffer.size();
    return std::ssize(buffer);
  } catch (const std::exception&) {
    return -1;
  }

  ArraySource array;
  std::string header = header_of(array);
  size_t size = header.size() + element_count(array.extents) * size_of(array.dtype);
  size_t position = 0;
};

}  // namespace

Tensor read_npy(const std::string& path) {
  const MappedFile file(path);
  return with_context(path, [&] { return parse_npy(file.bytes()); });
}

Arrays read_npz(const std::string& path, const std::function<bool(const std::string&)>& is_wanted) {
  const Archive archive = open_archive(path, ZIP_RDONLY);
  note_input(path);
  Arrays arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), i, 0, &status) != 0) fail("{}: {}", path, zip_strerror(archive.get()));
    std::string name = status.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    Tensor& array = arrays[name];
    if (!is_wanted(name)) continue;

    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive.get(), i, 0), zip_fclose);
    if (!file) fail("{}: array {}: {}", path, quote(name), zip_strerror(archive.get()));
    // Asking for a byte more makes libzip reach the end, where it checks the sum.
    const Tensor bytes(DType::u8, {static_cast<int64_t>(status.size) + 1});
    const zip_int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
    if (count < 0 || zip_fread(file.get(), bytes.data<char>() + status.size, 1) != 0) {
      fail("{}: array {} is damaged: {}", path, quote(name), zip_file_strerror(file.get()));
    }
    array = with_context(format("{}: array {}", path, quote(name)),
                         [&] { return parse_npy({bytes.data<char>(), static_cast<size_t>(count)}); });
  }
  return arrays;
}

ArraySource array_source(std::string name, const Tensor& values) {
  return {std::move(name), values.dtype(), values.extents(),
          [values, done = size_t{0}](std::span<std::byte> buffer) mutable {
            std::memcpy(buffer.data(), values.data<std::byte>() + done, buffer.size());
            done += buffer.size();
          }};
}

void write_npz(const std::string& path, std::vector<ArraySource> arrays) {
  std::vector<Member> members;
  members.reserve(arrays.size());
  // libzip renames a file of its own to the path, which would replace a link, a device or a pipe.
  if (status_of(path).kind == FileKind::other) fail("{}: an archive can be written only to a regular file", path);
  check_may_replace(path);
  Archive archive = open_archive(path, ZIP_CREATE | ZIP_TRUNCATE);
  for (ArraySource& array : arrays) {
    const std::string name = array.name + std::string(kSuffix);
    zip_source_t* source = zip_source_function(archive.get(), Member::serve, &members.emplace_back(std::move(array)));
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) {
      zip_source_free(source);
      fail("{}: can't hold {}: {}", path, quote(name), zip_strerror(archive.get()));
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) fail("{}: can't be written: {}", path, zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
}

}  // namespace cntk::data
