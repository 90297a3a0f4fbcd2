// Each decoder gives the pixels that OpenCV's imread does: the stored values, cut to 8 bits, without transparency.
#pragma once

#include <csetjmp>

#include "base/error.h"
#include "data/formats/image.h"

namespace cntk::data {

/// As it is stored, with 1 channel or 3.
struct Decoded {
  Image image;
  int orientation = 1;  ///< as in EXIF
  /// If the decoder has asked which part is wanted: where that is in the image, which may itself be a part.
  std::optional<Region> wanted;
};

Decoded decode_jpeg(std::string_view bytes, int64_t channels, const ChooseRegion& choose);
Decoded decode_png(std::string_view bytes);
Decoded decode_bmp(std::string_view bytes);
Decoded decode_pnm(std::string_view bytes);
Decoded decode_tiff(std::string_view bytes);
Decoded decode_webp(std::string_view bytes);

/// From an EXIF block, or 1 if that has none.
int exif_orientation(std::string_view exif);

/// No format packs pixels this tightly, so a header that claims more is damaged.
inline void check_claimed_size(int64_t width, int64_t height, std::string_view bytes) {
  constexpr int64_t kMostPixelsPerByte = 1 << 14;
  if (height > 0 && width > kMostPixelsPerByte * std::ssize(bytes) / height)
    fail("the image is cut short: {} bytes can't hold {} by {} pixels", bytes.size(), width, height);
}

/// Runs calls of a C library that leaves by longjmp on an error. `work` must own nothing.
template <class Work>
bool returns(std::jmp_buf& jump, const Work& work) {
  // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): the libraries have no other way
  if (setjmp(jump) != 0) return false;
  work();
  return true;
}

}  // namespace cntk::data
