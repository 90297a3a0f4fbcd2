#include "data/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/error.h"
#include "base/file.h"

namespace cntk::data {
namespace {

Image blank(int64_t width, int64_t height, int64_t channels) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (width < 1 || height < 1 || width > kMostPixels / height)
    refuse("an image of {} by {} is not supported", width, height);
  return {width, height, channels, std::vector<uint8_t>(width * height * channels)};
}

Image decode_jpeg(std::string_view bytes, int64_t channels) {
  const std::unique_ptr<void, void (*)(void*)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto check = [&](int status) {
    if (status != 0) fail("the JPEG can't be decoded: {}", tj3GetErrorStr(decoder.get()));
  };
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  Image image = blank(tj3Get(decoder.get(), TJPARAM_JPEGWIDTH), tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT), channels);
  check(
      tj3Decompress8(decoder.get(), data, bytes.size(), image.pixels.data(), 0, channels == 1 ? TJPF_GRAY : TJPF_RGB));
  return image;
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
  Image full = blank(file.width, file.height, 4);
  check(png_image_finish_read(&file, nullptr, full.pixels.data(), 0, nullptr));

  Image image = blank(full.width, full.height, channels);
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

/// A position of the result, between two of the source.
struct Blend {
  int64_t first, second;
  int first_weight, second_weight;
};

std::vector<Blend> blends(int64_t from, int64_t to) {
  constexpr float kOne = 2048;
  std::vector<Blend> all;
  for (int64_t i = 0; i < to; ++i) {
    const auto place =
        static_cast<float>((static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to) - 0.5);
    const auto first = static_cast<int64_t>(std::floor(place));
    const float share = place - static_cast<float>(first);
    all.push_back({std::clamp<int64_t>(first, 0, from - 1), std::min(first + 1, from - 1),
                   static_cast<int>(std::lrint((1 - share) * kOne)), static_cast<int>(std::lrint(share * kOne))});
  }
  return all;
}

}  // namespace

Image read_image(const std::string& path, int64_t channels) {
  const MappedFile file(path);
  return with_context(path, [&] {
    if (file.bytes().starts_with("\xFF\xD8")) return decode_jpeg(file.bytes(), channels);
    if (!file.bytes().starts_with("\x89PNG")) fail("this is not a JPEG or PNG image");
    return decode_png(file.bytes(), channels);
  });
}

Image crop_centre(const Image& image, int64_t width, int64_t height) {
  Image part = blank(width, height, image.channels);
  const int64_t left = (image.width - width) / 2;
  const int64_t top = (image.height - height) / 2;
  for (int64_t y = 0; y < height; ++y) {
    std::copy_n(&image.pixels[((top + y) * image.width + left) * image.channels], width * image.channels,
                &part.pixels[y * width * image.channels]);
  }
  return part;
}

Image resize(const Image& image, int64_t width, int64_t height) {
  if (width == image.width && height == image.height) return image;
  Image result = blank(width, height, image.channels);
  const std::vector<Blend> across = blends(image.width, width);
  uint8_t* next = result.pixels.data();
  for (const Blend& y : blends(image.height, height)) {
    for (const Blend& x : across) {
      for (int64_t channel = 0; channel < image.channels; ++channel) {
        const auto row_share = [&](int64_t row, int weight) {
          const uint8_t* line = &image.pixels[row * image.width * image.channels + channel];
          return ((line[x.first * image.channels] * x.first_weight +
                   line[x.second * image.channels] * x.second_weight) >>
                  4) *
                     weight >>
                 16;
        };
        *next++ =
            static_cast<uint8_t>((row_share(y.first, y.first_weight) + row_share(y.second, y.second_weight) + 2) >> 2);
      }
    }
  }
  return result;
}

}  // namespace cntk::data
