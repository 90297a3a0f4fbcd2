#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace cntk::data {

/// Rows of pixels, each grey or red, green and blue.
struct Image {
  int64_t width = 0;
  int64_t height = 0;
  int64_t channels = 0;
  std::vector<uint8_t> pixels;
};

/// Fails if it is absurd.
void check_image_size(int64_t width, int64_t height);
Image blank_image(int64_t width, int64_t height, int64_t channels);

struct Region {
  int64_t left = 0;
  int64_t top = 0;
  int64_t width = 0;
  int64_t height = 0;
  bool is_mirrored = false;
};

/// Is given an image's size, and says which part of it is wanted.
using ChooseRegion = std::function<Region(int64_t width, int64_t height)>;

/// Whether a file that begins with these bytes is JPEG, PNG, BMP, TIFF, WebP or PNM.
bool is_image(std::string_view bytes);

/// With 1 channel or 3, as OpenCV's imread gives it: upright, and without transparency or colour management.
Image decode_image(std::string_view bytes, int64_t channels, const ChooseRegion& choose);

Image crop(const Image& image, const Region& region);

/// Each as OpenCV has it, on whose results CNTK's models were trained. Linear is the same to the bit.
enum class Interpolation : uint8_t { linear, nearest, cubic, lanczos };

/// How an image reaches a size.
struct Fitting {
  /// Stretched, or scaled to cover it or to fit in it.
  enum class Mode : uint8_t { fill, crop, pad } mode = Mode::fill;
  int pad_value = -1;  ///< if negative, the edge is repeated
  Interpolation interpolation = Interpolation::linear;
};

Image fitted(const Image& image, int64_t width, int64_t height, const Fitting& fitting);

/// A part of the image as it would be at another size, after Pillow's bilinear filter, which widens as it shrinks.
Image resize_antialiased(const Image& image, int64_t width, int64_t height, const Region& part);

}  // namespace cntk::data
