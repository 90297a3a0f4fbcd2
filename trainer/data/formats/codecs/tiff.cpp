#include <tiffio.h>

#include <algorithm>
#include <array>
#include <memory>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {
namespace {

/// The file, as libtiff reads it.
struct Memory {
  static Memory& of(void* handle) { return *static_cast<Memory*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    Memory& self = of(handle);
    const size_t done = self.bytes.copy(static_cast<char*>(to), count, std::min(self.position, self.bytes.size()));
    self.position += done;
    return static_cast<tmsize_t>(done);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    Memory& self = of(handle);
    return self.position = offset + (whence == SEEK_CUR ? self.position : whence == SEEK_END ? self.bytes.size() : 0);
  }

  static int keep_error(TIFF* /*file*/, void* handle, const char* /*module*/, const char* pattern, va_list arguments) {
    std::vsnprintf(of(handle).error.data(), of(handle).error.size(), pattern, arguments);
    return 1;
  }

  std::string_view bytes;
  size_t position = 0;
  std::array<char, 1024> error{};  // of the size that TIFFRGBAImageBegin needs
};

using File = std::unique_ptr<TIFF, void (*)(TIFF*)>;

File open_tiff(Memory& memory) {
  constexpr tmsize_t kLargestAllocation = tmsize_t{1} << 30U;
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kLargestAllocation);
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), Memory::keep_error, &memory);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  return {
      TIFFClientOpenExt(
          "TIFF", "rm", &memory, Memory::read, Memory::read, Memory::seek, [](thandle_t) { return 0; },
          [](thandle_t handle) -> toff_t { return Memory::of(handle).bytes.size(); }, nullptr, nullptr, options.get()),
      TIFFClose};
}

}  // namespace

/// Its first page.
Decoded decode_tiff(std::string_view bytes) {
  Memory memory{bytes};
  const auto check = [&](bool has_worked) {
    if (!has_worked) fail("the TIFF can't be decoded: {}", memory.error.data());
  };
  const File file = open_tiff(memory);
  TIFFRGBAImage page;
  check(file && TIFFRGBAImageBegin(&page, file.get(), 1, memory.error.data()) != 0);
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> release(&page, TIFFRGBAImageEnd);
  check_claimed_size(page.width, page.height, bytes);
  Image image = blank_image(page.width, page.height, 3);
  // libtiff can mirror an image but not turn it, so it is asked for the order in which it is stored.
  page.req_orientation = page.orientation;
  std::vector<uint32_t> raster(image.width * image.height);
  check(TIFFRGBAImageGet(&page, raster.data(), page.width, page.height) != 0);
  for (uint8_t* next = image.pixels.data(); const uint32_t pixel : raster)
    next = std::ranges::copy(std::array{TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}, next).out;
  return {std::move(image), page.orientation};
}

}  // namespace cntk::data
