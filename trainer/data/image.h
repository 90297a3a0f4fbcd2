#pragma once

#include <cstdint>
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

/// JPEG or PNG, recognised by its bytes, with 1 channel or 3. Transparency is dropped.
Image read_image(const std::string& path, int64_t channels);

/// The centre of an image.
Image crop_centre(const Image& image, int64_t width, int64_t height);

/// Bilinear, in the fixed-point arithmetic of OpenCV, on whose results CNTK's models were trained.
Image resize(const Image& image, int64_t width, int64_t height);

}  // namespace cntk::data
