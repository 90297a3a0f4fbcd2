// PBM, PGM and PPM. Netpbm's own library ends the process on an error.

#include <algorithm>
#include <charconv>

#include "data/formats/codecs/decoders.h"

namespace cntk::data {
namespace {

/// Takes a number of at most so many digits, after any white space and comments.
int64_t take_number(std::string_view& text, size_t most_digits = 9) {
  const auto skip_to = [&](size_t at) { text.remove_prefix(std::min(at, text.size())); };
  for (skip_to(text.find_first_not_of(" \t\r\n")); text.starts_with('#'); skip_to(text.find_first_not_of(" \t\r\n")))
    skip_to(text.find_first_of("\r\n"));
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + std::min(most_digits, text.size()), number);
  if (error != std::errc{}) fail("the PNM is cut short or damaged");
  skip_to(end - text.data());
  return number;
}

}  // namespace

Decoded decode_pnm(std::string_view bytes) {
  const bool is_text = bytes[1] <= '3';
  const bool is_bitmap = bytes[1] == '1' || bytes[1] == '4';
  const int64_t channels = bytes[1] == '3' || bytes[1] == '6' ? 3 : 1;
  bytes.remove_prefix(2);
  const int64_t width = take_number(bytes);
  const int64_t height = take_number(bytes);
  const int64_t white = is_bitmap ? 1 : take_number(bytes);
  if (white < 1 || white > UINT16_MAX) fail("the PNM is damaged: its largest value is {}", white);
  const int64_t sample_bytes = white > UINT8_MAX ? 2 : 1;
  const int64_t stride = is_bitmap ? (width + 7) / 8 : width * channels * sample_bytes;
  if (stride * height >= std::ssize(bytes)) fail("the PNM is cut short");

  Image image = blank_image(width, height, channels);
  const auto* stored = reinterpret_cast<const uint8_t*>(bytes.data()) + 1;
  for (int64_t i = 0; i < std::ssize(image.pixels); ++i) {
    int64_t value = 0;
    if (is_bitmap) {
      const int64_t bit =
          is_text ? take_number(bytes, 1) : stored[i / width * stride + i % width / 8] >> (7 - i % width % 8) & 1;
      value = bit == 0 ? UINT8_MAX : 0;
    } else if (is_text) {
      value = std::min(take_number(bytes), white);
      value = sample_bytes == 2 ? value >> 8 : value * UINT8_MAX / white;
    } else {
      value = stored[i * sample_bytes];
    }
    image.pixels[i] = static_cast<uint8_t>(value);
  }
  return {std::move(image)};
}

}  // namespace cntk::data
