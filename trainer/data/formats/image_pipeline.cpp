#include "data/formats/image_pipeline.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "data/formats/opencv_matrix.h"

namespace cntk::data {

/// An image in floats, a channel after another.
struct ImagePipeline::Planes {
  std::span<float> plane(int64_t channel) { return std::span(values).subspan(channel * pixels, pixels); }

  int64_t channels = 0;
  int64_t pixels = 0;
  std::vector<float> values;
};

namespace {

using Random = ImagePipeline::Random;
using Planes = ImagePipeline::Planes;

constexpr float kWhite = 255;

/// The standard's distributions differ between libraries, and a resumed run must see the same images.
double uniform(Random& random, double low = 0, double high = 1) {
  return low + (high - low) * static_cast<double>(random()) / Random::modulus;
}

double normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(uniform(random)));
  return radius * std::cos(uniform(random, 0, 2 * std::numbers::pi));
}

void scale_and_shift(std::span<float> values, double factor, double shift) {
  for (float& value : values)
    value = std::min(std::max(value * static_cast<float>(factor) + static_cast<float>(shift), 0.0F), kWhite);
}

/// Multiplies the S of HSV, up to 1.
void saturate(Planes& image, float factor) {
  const std::array planes{image.plane(0), image.plane(1), image.plane(2)};
  for (int64_t i = 0; i < image.pixels; ++i) {
    const float brightest = std::max({planes[0][i], planes[1][i], planes[2][i]});
    const float spread = brightest - std::min({planes[0][i], planes[1][i], planes[2][i]});
    const float stretch = std::min(factor, brightest / std::max(spread, std::numeric_limits<float>::epsilon()));
    for (const std::span<float> plane : planes) plane[i] = brightest - (brightest - plane[i]) * stretch;
  }
}

void to_planes(const Image& image, Planes& planes) {
  planes.channels = image.channels;
  planes.pixels = image.width * image.height;
  planes.values.resize(image.pixels.size());
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const uint8_t* from = &image.pixels[image.channels - 1 - channel];
    for (float& value : planes.plane(channel)) value = *std::exchange(from, from + image.channels);
  }
}

/// The whole image, if ten draws don't fit in it.
Region sized(const Crop& crop, int64_t width, int64_t height, Random& random) {
  const Ints& size = crop.size;
  constexpr int kAttempts = 10;
  if (std::ranges::min(size) > 0) return {0, 0, std::min(width, size[0]), std::min(height, size.back())};
  const auto draw = [&](const Crop::Interval& interval) { return uniform(random, interval.low, interval.high); };
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    Region region{0, 0, width, height};
    if (crop.side.low > 0)
      region.width = region.height =
          std::max(std::llround(static_cast<double>(std::min(width, height)) * draw(crop.side)), 1LL);
    if (crop.area.low > 0)
      region.width = region.height = std::llround(std::sqrt(static_cast<double>(width * height) * draw(crop.area)));
    if (const double ratio = draw(crop.aspect); ratio != 1) {
      const auto pixels = static_cast<double>(region.width * region.height);
      region.width = static_cast<int64_t>(std::sqrt(pixels * ratio));
      region.height = static_cast<int64_t>(std::sqrt(pixels / ratio));
      if (uniform(random) < 0.5) std::swap(region.width, region.height);
    }
    if (region.width <= width && region.height <= height && std::min(region.width, region.height) > 0) return region;
  }
  return {0, 0, width, height};
}

/// Ten views are the corners and the centre, and then their mirror images.
Region region_of(const Crop& crop, int64_t width, int64_t height, int view, Random& random) {
  constexpr int kPlaces = 5;
  Region region = sized(crop, width, height, random);
  const int place = crop.type == Crop::Type::ten_views ? view % kPlaces : kPlaces - 1;
  const auto offset = [&](int64_t room, bool is_far) {
    if (crop.is_random()) return static_cast<int64_t>(uniform(random) * static_cast<double>(room + 1));
    return place == kPlaces - 1 ? room / 2 : is_far ? room : 0;
  };
  region.left = offset(width - region.width, place % 2 == 1);
  region.top = offset(height - region.height, place >= 2);
  region.is_mirrored = crop.type == Crop::Type::ten_views ? view >= kPlaces : crop.flips && uniform(random) < 0.5;
  return region;
}

/// Python rounds a half to the even neighbour.
int64_t centred(int64_t whole, int64_t part) { return std::lrint(static_cast<double>(whole - part) / 2); }

}  // namespace

void ImagePipeline::add_crop(const Crop& crop) {
  has_ten_views |= crop.type == Crop::Type::ten_views;
  pixels_ = -1;
  if (!first_crop_ && shapings_.empty()) {
    first_crop_ = crop;
    return;
  }
  shapings_.emplace_back([crop](const Image& image, int view, Random& random) {
    return data::crop(image, region_of(crop, image.width, image.height, view, random));
  });
}

void ImagePipeline::add_scale(int64_t width, int64_t height, const Fitting& fitting) {
  pixels_ = width < 0 || height < 0 ? -1 : element_count(Ints{width, height});
  shapings_.emplace_back([=](const Image& image, int, Random&) {
    return fitted(image, width < 0 ? image.width : width, height < 0 ? image.height : height, fitting);
  });
}

void ImagePipeline::add_antialiased_centre(int64_t width, int64_t height, double share) {
  check_image_size(width, height);
  pixels_ = width * height;
  shapings_.emplace_back([=](const Image& image, int, Random&) {
    const bool width_decides = image.width * height < image.height * width;
    const int64_t side = std::llround(static_cast<double>(width_decides ? width : height) / share);
    const int64_t full_width = width_decides ? side : side * image.width / image.height;
    const int64_t full_height = width_decides ? side * image.height / image.width : side;
    return resize_antialiased(image, full_width, full_height,
                              {centred(full_width, width), centred(full_height, height), width, height});
  });
}

void ImagePipeline::add_colour_jitter(double brightness, double contrast, double saturation) {
  recolourings_.emplace_back([=](Planes& image, Random& random) {
    if (brightness + contrast > 0) {
      const double mean =
          std::reduce(image.values.begin(), image.values.end(), 0.0) / static_cast<double>(image.values.size());
      const double shift = uniform(random, -brightness, brightness) * mean;
      scale_and_shift(image.values, 1 + uniform(random, -contrast, contrast), shift);
    }
    if (saturation > 0 && image.channels == 3)
      saturate(image, static_cast<float>(1 + uniform(random, -saturation, saturation)));
  });
}

void ImagePipeline::add_intensity_jitter(const std::string& path, double deviation) {
  const std::vector<double> values = read_opencv_matrix(path, "EigVal");
  const std::vector<double> vectors = read_opencv_matrix(path, "EigVec");
  if (values.size() != 3 || vectors.size() != 9) fail("{}: expected 3 values in EigVal, and 9 in EigVec", path);
  recolourings_.emplace_back([=](Planes& image, Random& random) {
    std::array<double, 3> weights{};
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = normal(random) * deviation * values[i];
    // The rows are red, green and blue.
    for (int64_t row = 0; row < image.channels; ++row)
      scale_and_shift(image.plane(image.channels - 1 - row), 1,
                      std::inner_product(weights.begin(), weights.end(), &vectors[3 * row], 0.0));
  });
}

void ImagePipeline::add_mean(const std::string& path) {
  const std::vector<double> interleaved = read_opencv_matrix(path);
  const auto check = [path, count = std::ssize(interleaved)](int64_t size) {
    if (size >= 0 && size != count)
      fail("{}: the mean has {} values, but an image has {}. CNTK left such a mean out; for its results, give none",
           path, count, size);
  };
  check(size());
  std::vector<float> mean;
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (size_t i = channel; i < interleaved.size(); i += channels) mean.push_back(static_cast<float>(interleaved[i]));
  }
  recolourings_.emplace_back([=](Planes& image, Random&) {
    check(std::ssize(image.values));
    std::ranges::transform(image.values, mean, image.values.begin(), std::minus{});
  });
}

void ImagePipeline::add_normalization(std::vector<double> mean, std::vector<double> deviation) {
  if (is_rgb) {
    std::ranges::reverse(mean);
    std::ranges::reverse(deviation);
  }
  recolourings_.emplace_back([=](Planes& image, Random&) {
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      for (float& value : image.plane(channel))
        value = static_cast<float>((value - mean[channel]) / deviation[channel]);
    }
  });
}

ImagePipeline::Sample ImagePipeline::apply(std::string_view file, int view, uint64_t seed) const {
  Random random(seed);
  Image image = decode_image(file, channels, [&](int64_t width, int64_t height) {
    return first_crop_ ? region_of(*first_crop_, width, height, view, random) : Region{0, 0, width, height};
  });
  for (const auto& shape : shapings_) image = shape(image, view, random);

  thread_local Planes planes;
  to_planes(image, planes);
  for (const auto& recolour : recolourings_) recolour(planes, random);
  if (is_rgb && channels == 3) std::ranges::swap_ranges(planes.plane(0), planes.plane(2));
  if (is_planar) return {{channels, image.height, image.width}, planes.values};
  thread_local std::vector<float> interleaved;
  interleaved.resize(planes.values.size());
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t pixel = 0; pixel < planes.pixels; ++pixel)
      interleaved[pixel * channels + channel] = planes.plane(channel)[pixel];
  }
  return {{image.height, image.width, channels}, interleaved};
}

}  // namespace cntk::data
