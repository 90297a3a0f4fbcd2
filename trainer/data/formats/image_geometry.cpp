#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "data/formats/image.h"

namespace cntk::data {
namespace {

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

/// In OpenCV's fixed-point arithmetic. Each row of the source is blended across once.
template <int Channels>
void resize_linear(const Image& image, Image& result) {
  const std::vector<Blend> across = blends(image.width, result.width);
  const int64_t length = result.width * Channels;
  std::array rows{std::vector<int16_t>(length), std::vector<int16_t>(length)};
  std::array<int64_t, 2> held{-1, -1};
  const auto row = [&](int64_t y) {
    int16_t* to = rows[y % 2].data();
    if (std::exchange(held[y % 2], y) == y) return to;
    const uint8_t* from = &image.pixels[y * image.width * Channels];
    for (int16_t* next = to; const Blend& x : across) {
#pragma GCC unroll 3
      for (int c = 0; c < Channels; ++c)
        *next++ = static_cast<int16_t>(
            (from[x.first * Channels + c] * x.first_weight + from[x.second * Channels + c] * x.second_weight) >> 4);
    }
    return to;
  };
  uint8_t* next = result.pixels.data();
  for (const Blend& y : blends(image.height, result.height)) {
    const int16_t* upper = row(y.first);
    const int16_t* lower = row(y.second);
    const auto upper_weight = static_cast<int16_t>(y.first_weight);
    const auto lower_weight = static_cast<int16_t>(y.second_weight);
    for (int64_t i = 0; i < length; ++i)
      next[i] = static_cast<uint8_t>(((upper[i] * upper_weight >> 16) + (lower[i] * lower_weight >> 16) + 2) >> 2);
    next += length;
  }
}

/// For each position of the result, `count` of the source and their weights.
struct Taps {
  Taps(int64_t from, int64_t to, Interpolation interpolation)
      : count(interpolation == Interpolation::nearest ? 1
              : interpolation == Interpolation::cubic ? 4
                                                      : 8) {
    const double step = static_cast<double>(from) / static_cast<double>(to);
    for (int64_t i = 0; i < to; ++i) {
      const double place = (static_cast<double>(i) + 0.5) * step - 0.5;
      const auto first = count == 1 ? i * from / to : static_cast<int64_t>(std::floor(place)) - count / 2 + 1;
      for (int64_t tap = first; tap < first + count; ++tap) {
        places.push_back(std::clamp<int64_t>(tap, 0, from - 1));
        weights.push_back(count == 1 ? 1 : static_cast<float>(weight(std::abs(static_cast<double>(tap) - place))));
      }
      const float total = std::reduce(weights.end() - count, weights.end());
      for (auto each = weights.end() - count; each != weights.end(); ++each) *each /= total;
    }
  }

  double weight(double distance) const {
    constexpr double kA = -0.75;
    if (count == 4) {
      return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                           : ((distance - 5) * distance + 8) * distance * kA - 4 * kA;
    }
    const double angle = std::numbers::pi * distance;
    return angle == 0 ? 1 : std::sin(angle) * std::sin(angle / 4) * 4 / (angle * angle);
  }

  int64_t count;
  std::vector<int64_t> places;
  std::vector<float> weights;
};

void resize_by_taps(const Image& image, Interpolation interpolation, Image& result) {
  const Taps across(image.width, result.width, interpolation);
  const Taps down(image.height, result.height, interpolation);
  std::vector<float> row(image.width * image.channels);
  uint8_t* next = result.pixels.data();
  for (int64_t y = 0; y < result.height; ++y) {
    std::ranges::fill(row, 0);
    for (int64_t tap = y * down.count; tap < (y + 1) * down.count; ++tap) {
      const uint8_t* from = &image.pixels[down.places[tap] * row.size()];
      const float weight = down.weights[tap];
      for (size_t i = 0; i < row.size(); ++i) row[i] += weight * static_cast<float>(from[i]);
    }
    for (int64_t x = 0; x < result.width; ++x) {
      for (int64_t channel = 0; channel < image.channels; ++channel) {
        float sum = 0.5;
        for (int64_t tap = x * across.count; tap < (x + 1) * across.count; ++tap)
          sum += across.weights[tap] * row[across.places[tap] * image.channels + channel];
        *next++ = static_cast<uint8_t>(std::clamp(sum, 0.0F, float{UINT8_MAX}));
      }
    }
  }
}

Image resize(const Image& image, int64_t width, int64_t height, Interpolation interpolation) {
  if (width == image.width && height == image.height) return image;
  Image result = blank_image(width, height, image.channels);
  if (interpolation == Interpolation::linear) {
    (image.channels == 1 ? resize_linear<1> : resize_linear<3>)(image, result);
  } else {
    resize_by_taps(image, interpolation, result);
  }
  return result;
}

/// Pillow's weights for one position of the result, in its fixed point.
struct Triangle {
  static constexpr int kBits = 22;

  Triangle(int64_t position, int64_t from, int64_t to) {
    const double step = static_cast<double>(from) / static_cast<double>(to);
    const double reach = std::max(step, 1.0);
    const double centre = (static_cast<double>(position) + 0.5) * step;
    first = std::max<int64_t>(std::llround(centre - reach), 0);
    std::vector<double> heights;
    for (int64_t tap = first; tap < std::min<int64_t>(std::llround(centre + reach), from); ++tap)
      heights.push_back(std::max(1 - std::abs(static_cast<double>(tap) - centre + 0.5) / reach, 0.0));
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    for (const double height : heights) weights.push_back(static_cast<int>(std::lround(height / total * (1 << kBits))));
  }

  uint8_t blend(const uint8_t* samples, int64_t stride) const {
    int sum = 1 << (kBits - 1);
    for (int64_t tap = 0; tap < std::ssize(weights); ++tap) sum += weights[tap] * samples[tap * stride];
    return static_cast<uint8_t>(std::min(sum >> kBits, UINT8_MAX));
  }

  int64_t first;
  std::vector<int> weights;
};

/// The image in the middle of a larger one.
Image padded(const Image& image, int64_t width, int64_t height, int value) {
  Image result{width, height, image.channels};
  for (int64_t y = (image.height - height) / 2; std::ssize(result.pixels) < width * height * image.channels; ++y) {
    for (int64_t i = 0, x = (image.width - width) / 2; i < width; ++i, ++x) {
      const int64_t nearest =
          std::clamp<int64_t>(y, 0, image.height - 1) * image.width + std::clamp<int64_t>(x, 0, image.width - 1);
      const bool is_filled = value >= 0 && (y < 0 || y >= image.height || x < 0 || x >= image.width);
      for (int64_t channel = 0; channel < image.channels; ++channel) {
        result.pixels.push_back(is_filled ? static_cast<uint8_t>(value)
                                          : image.pixels[nearest * image.channels + channel]);
      }
    }
  }
  return result;
}

}  // namespace

Image crop(const Image& image, const Region& region) {
  Image part = blank_image(region.width, region.height, image.channels);
  const int64_t length = region.width * image.channels;
  for (int64_t y = 0; y < region.height; ++y) {
    const uint8_t* from = &image.pixels[((region.top + y) * image.width + region.left) * image.channels];
    uint8_t* to = &part.pixels[y * length];
    if (!region.is_mirrored) {
      std::copy_n(from, length, to);
      continue;
    }
    std::reverse_copy(from, from + length, to);
    for (int64_t i = 0; image.channels == 3 && i < length; i += 3) std::swap(to[i], to[i + 2]);
  }
  return part;
}

Image fitted(const Image& image, int64_t width, int64_t height, const Fitting& fitting) {
  using Mode = Fitting::Mode;
  if (fitting.mode == Mode::fill) return resize(image, width, height, fitting.interpolation);
  const bool width_decides = (image.width * height < image.height * width) == (fitting.mode == Mode::crop);
  const auto scaled = [](int64_t size, int64_t to, int64_t from) {
    return std::max<int64_t>((2 * size * to + from) / (2 * from), 1);
  };
  const Image whole = resize(image, width_decides ? width : scaled(image.width, height, image.height),
                             width_decides ? scaled(image.height, width, image.width) : height, fitting.interpolation);
  if (fitting.mode == Mode::pad) return padded(whole, width, height, fitting.pad_value);
  return crop(whole, {(whole.width - width) / 2, (whole.height - height) / 2, width, height});
}

Image resize_antialiased(const Image& image, int64_t width, int64_t height, const Region& part) {
  Image result = blank_image(part.width, part.height, image.channels);
  std::vector<Triangle> across;
  std::vector<Triangle> down;
  for (int64_t x = 0; x < part.width; ++x) across.emplace_back(part.left + x, image.width, width);
  for (int64_t y = 0; y < part.height; ++y) down.emplace_back(part.top + y, image.height, height);

  const int64_t top = down[0].first;
  Image narrow = blank_image(part.width, down.back().first + std::ssize(down.back().weights) - top, image.channels);
  uint8_t* next = narrow.pixels.data();
  for (int64_t y = top; y < top + narrow.height; ++y) {
    for (const Triangle& x : across) {
      for (int64_t channel = 0; channel < image.channels; ++channel)
        *next++ = x.blend(&image.pixels[(y * image.width + x.first) * image.channels + channel], image.channels);
    }
  }
  const int64_t length = part.width * image.channels;
  next = result.pixels.data();
  for (const Triangle& y : down) {
    for (int64_t i = 0; i < length; ++i) *next++ = y.blend(&narrow.pixels[(y.first - top) * length + i], length);
  }
  return result;
}

}  // namespace cntk::data
