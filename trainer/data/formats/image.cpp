#include "data/formats/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/error.h"

namespace cntk::data {
namespace {

using Choose = std::function<Region(int64_t, int64_t)>;

/// No format packs pixels this tightly, so a header that claims more is damaged.
void check_claimed_size(int64_t width, int64_t height, std::string_view bytes) {
  constexpr int64_t kMostPixelsPerByte = 1 << 14;
  if (width * height / kMostPixelsPerByte > std::ssize(bytes))
    fail("the image is cut short: {} bytes can't hold {} by {} pixels", bytes.size(), width, height);
}

/// From red, green, blue and a fourth channel.
Image without_fourth(const Image& full, int64_t channels) {
  Image image = blank_image(full.width, full.height, channels);
  for (int64_t i = 0; i < image.width * image.height; ++i) {
    const uint8_t* pixel = &full.pixels[4 * i];
    if (channels == 3) {
      std::copy_n(pixel, 3, &image.pixels[3 * i]);
    } else {
      image.pixels[i] = static_cast<uint8_t>((299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000);
    }
  }
  return image;
}

/// Only the blocks around the region are decoded. The margin keeps the smoothing of colours as in the whole image.
Image decode_jpeg(std::string_view bytes, int64_t channels, const Choose& choose) {
  constexpr int64_t kBlock = 32;
  constexpr int64_t kMargin = 8;
  const std::unique_ptr<void, void (*)(void*)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto check = [&](int status) {
    if (status != 0) fail("the JPEG can't be decoded: {}", tj3GetErrorStr(decoder.get()));
  };
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  const int64_t width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH);
  const int64_t height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT);
  check_claimed_size(width, height, bytes);
  Region wanted = choose(width, height);
  Region part{0, 0, width, height};
  if (wanted.width > 0 && wanted.height > 0 && tj3Get(decoder.get(), TJPARAM_SUBSAMP) != TJSAMP_UNKNOWN) {
    part.left = std::max<int64_t>(wanted.left - kMargin, 0) / kBlock * kBlock;
    part.top = std::max<int64_t>(wanted.top - kMargin, 0) / kBlock * kBlock;
    part.width = std::min(wanted.left + wanted.width + kMargin, width) - part.left;
    part.height = std::min(wanted.top + wanted.height + kMargin, height) - part.top;
  }
  if (part.width < width || part.height < height) {
    check(tj3SetCroppingRegion(decoder.get(), {static_cast<int>(part.left), static_cast<int>(part.top),
                                               static_cast<int>(part.width), static_cast<int>(part.height)}));
  }
  // Photographs in print colours have four channels, with the ink inverted.
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool is_print = space == TJCS_CMYK || space == TJCS_YCCK;
  Image image = blank_image(part.width, part.height, is_print ? 4 : channels);
  check(tj3Decompress8(decoder.get(), data, bytes.size(), image.pixels.data(), 0,
                       is_print        ? TJPF_CMYK
                       : channels == 1 ? TJPF_GRAY
                                       : TJPF_RGB));
  if (is_print) {
    for (size_t i = 0; i < image.pixels.size(); ++i)
      image.pixels[i] = image.pixels[i] * image.pixels[i | 3U] / UINT8_MAX;
    image = without_fourth(image, channels);
  }
  wanted.left -= part.left;
  wanted.top -= part.top;
  return crop(image, wanted);
}

Image decode_png(std::string_view bytes, int64_t channels) {
  png_image file{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_image*)> release(&file, png_image_free);
  const auto check = [&](int status) {
    if (status == 0) fail("the PNG can't be decoded: {}", static_cast<const char*>(file.message));
  };
  check(png_image_begin_read_from_memory(&file, bytes.data(), bytes.size()));
  file.format = PNG_FORMAT_RGBA;
  file.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  check_claimed_size(file.width, file.height, bytes);
  Image full = blank_image(file.width, file.height, 4);
  check(png_image_finish_read(&file, nullptr, full.pixels.data(), 0, nullptr));

  return without_fourth(full, channels);
}

/// Uncompressed, in full colour or with a palette.
Image decode_bmp(std::string_view bytes, int64_t channels) {
  enum Offset : int64_t { kPixels = 10, kHeader = 14, kWidth = 18, kHeight = 22, kDepth = 28, kCompression = 30 };
  constexpr int64_t kMasked = 3;
  const auto at = [&](int64_t offset, int64_t size) {
    if (offset < 0 || offset + size > std::ssize(bytes)) fail("the BMP is cut short");
    return reinterpret_cast<const uint8_t*>(bytes.data()) + offset;
  };
  const auto number = [&](int64_t offset) -> int64_t {
    int32_t value = 0;
    std::memcpy(&value, at(offset, sizeof value), sizeof value);
    return value;
  };
  const int64_t bits = *at(kDepth, 1);
  const bool has_palette = bits == 1 || bits == 4 || bits == 8;
  if ((!has_palette && bits != 24 && bits != 32) ||
      (number(kCompression) != 0 && (number(kCompression) != kMasked || bits != 32)))
    refuse("a BMP that is compressed, or has 16 bits a pixel, is not supported");
  check_claimed_size(number(kWidth), std::abs(number(kHeight)), bytes);
  Image full = blank_image(number(kWidth), std::abs(number(kHeight)), 4);
  const int64_t stride = (full.width * bits + 31) / 32 * 4;
  for (int64_t y = 0; y < full.height; ++y) {
    const uint8_t* row = at(number(kPixels) + (number(kHeight) > 0 ? full.height - 1 - y : y) * stride, stride);
    for (int64_t x = 0; x < full.width; ++x) {
      const uint8_t* colour = row + x * bits / 8;
      if (has_palette)
        colour = at(kHeader + number(kHeader) + 4 * (*colour >> (8 - bits - x * bits % 8) & ((1 << bits) - 1)), 3);
      std::reverse_copy(colour, colour + 3, &full.pixels[4 * (y * full.width + x)]);
    }
  }
  return without_fourth(full, channels);
}

}  // namespace

Image blank_image(int64_t width, int64_t height, int64_t channels) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (width < 1 || height < 1 || width > kMostPixels / height)
    refuse("an image of {} by {} is not supported", width, height);
  return {width, height, channels, std::vector<uint8_t>(width * height * channels)};
}

Image decode_image(std::string_view bytes, int64_t channels, const Choose& choose) {
  if (bytes.starts_with("\xFF\xD8")) return decode_jpeg(bytes, channels, choose);
  if (!bytes.starts_with("\x89PNG") && !bytes.starts_with("BM")) fail("this is not a JPEG or PNG image, nor a BMP");
  const Image image = bytes.starts_with("BM") ? decode_bmp(bytes, channels) : decode_png(bytes, channels);
  return crop(image, choose(image.width, image.height));
}

}  // namespace cntk::data
