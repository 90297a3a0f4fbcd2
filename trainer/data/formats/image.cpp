#include "data/formats/image.h"

#include <algorithm>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {
namespace {

using namespace std::string_view_literals;

enum class Format : uint8_t { unknown, jpeg, png, bmp, pnm, tiff, webp };

Format format_of(std::string_view bytes) {
  const auto has_at = [&](size_t at, std::string_view mark) {
    return bytes.substr(std::min(at, bytes.size())).starts_with(mark);
  };
  if (has_at(0, "\xFF\xD8")) return Format::jpeg;
  if (has_at(0, "\x89PNG")) return Format::png;
  if (has_at(0, "BM") && has_at(16, "\0\0"sv)) return Format::bmp;
  if (has_at(0, "RIFF") && has_at(8, "WEBP")) return Format::webp;
  if (has_at(0, "II*\0"sv) || has_at(0, "MM\0*"sv) || has_at(0, "II+\0"sv) || has_at(0, "MM\0+"sv)) return Format::tiff;
  const bool is_pnm = bytes.find_first_of(" \t\r\n#") == 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' &&
                      bytes.find_first_not_of(" \t\r\n", 2) == bytes.find_first_of("0123456789#", 2);
  return is_pnm ? Format::pnm : Format::unknown;
}

Decoded decode(std::string_view bytes, int64_t channels, const ChooseRegion& choose) {
  switch (format_of(bytes)) {
    case Format::jpeg:
      return decode_jpeg(bytes, channels, choose);
    case Format::png:
      return decode_png(bytes);
    case Format::bmp:
      return decode_bmp(bytes);
    case Format::pnm:
      return decode_pnm(bytes);
    case Format::tiff:
      return decode_tiff(bytes);
    case Format::webp:
      return decode_webp(bytes);
    default:
      fail("this is not a JPEG, PNG, BMP, TIFF, WebP or PNM image");
  }
}

/// EXIF's orientations from 2 to 8 are the mirror images and quarter turns.
Image upright(const Image& stored, int orientation) {
  const bool is_transposed = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image image = is_transposed ? blank_image(stored.height, stored.width, stored.channels) : stored;
  uint8_t* next = image.pixels.data();
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x) {
      auto [column, row] = is_transposed ? std::pair(y, x) : std::pair(x, y);
      if (reverses_columns) column = stored.width - 1 - column;
      if (reverses_rows) row = stored.height - 1 - row;
      next = std::copy_n(&stored.pixels[(row * stored.width + column) * stored.channels], stored.channels, next);
    }
  }
  return image;
}

Image with_other_channels(const Image& stored) {
  Image image = blank_image(stored.width, stored.height, stored.channels == 1 ? 3 : 1);
  for (size_t i = 0; i < image.pixels.size(); ++i) {
    const uint8_t* pixel = &stored.pixels[stored.channels == 1 ? i / 3 : i * 3];
    image.pixels[i] = stored.channels == 1 ? *pixel : (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
  }
  return image;
}

}  // namespace

void check_image_size(int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (width < 1 || height < 1 || width > kMostPixels / height)
    refuse("an image of {} by {} is not supported", width, height);
}

Image blank_image(int64_t width, int64_t height, int64_t channels) {
  check_image_size(width, height);
  return {width, height, channels, std::vector<uint8_t>(width * height * channels)};
}

bool is_image(std::string_view bytes) { return format_of(bytes) != Format::unknown; }

Image decode_image(std::string_view bytes, int64_t channels, const ChooseRegion& choose) {
  auto [image, orientation, wanted] = decode(bytes, channels, choose);
  if (orientation >= 2 && orientation <= 8) image = upright(image, orientation);
  image = crop(image, wanted ? *wanted : choose(image.width, image.height));
  return image.channels == channels ? std::move(image) : with_other_channels(image);
}

}  // namespace cntk::data
