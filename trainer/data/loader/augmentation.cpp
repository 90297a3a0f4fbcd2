#include "data/loader/augmentation.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "data/formats/opencv_matrix.h"
#include "data/loader/batches.h"

namespace cntk::loader {

/// An image in floats, a channel after another.
struct Augmentation::Planes {
  std::span<float> plane(int64_t channel) { return std::span(values).subspan(channel * pixels, pixels); }

  int64_t channels = 0;
  int64_t pixels = 0;
  std::vector<float> values;
};

namespace {

using Random = Augmentation::Random;
using Planes = Augmentation::Planes;

constexpr float kWhite = 255;

/// The standard's distributions differ between libraries, and a resumed run must see the same images.
double uniform(Random& random, double low = 0, double high = 1) {
  return low + (high - low) * static_cast<double>(random()) / Random::modulus;
}

double normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(uniform(random)));
  return radius * std::cos(uniform(random, 0, 2 * std::numbers::pi));
}

struct Interval {
  double low = 0;
  double high = 0;
};

Interval interval_of(const Config& keys, std::string_view key, double absent, double most) {
  const auto given = keys.find(key);
  if (!given) return {absent, absent};
  const std::vector<double> ends = given->numbers();
  const bool is_off = absent == 0 && ends.back() == 0;
  if (ends.size() > 2 || ends[0] > ends.back() || ends.back() > most || (ends[0] <= 0 && !is_off))
    given->reject(format("expected a number or low:high, above 0 and at most {}", most));
  return {ends[0], ends.back()};
}

double radius_of(const Config& keys, std::string_view key) {
  const double radius = keys.number(key, 0);
  if (radius < 0 || radius > 1) keys.at(key).reject("expected a number from 0 to 1");
  return radius;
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

void to_planes(const data::Image& image, Planes& planes) {
  planes.channels = image.channels;
  planes.pixels = image.width * image.height;
  planes.values.resize(image.pixels.size());
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const uint8_t* from = &image.pixels[image.channels - 1 - channel];
    for (float& value : planes.plane(channel)) value = *std::exchange(from, from + image.channels);
  }
}

}  // namespace

struct Augmentation::Crop {
  enum class Type { centre, random_side, random_area, ten_views };

  explicit Crop(const Config& keys)
      : side(interval_of(keys, "sideRatio", 0, 1)),
        area(interval_of(keys, "areaRatio", 0, 1)),
        aspect(interval_of(keys, "aspectRatio", 1, 100)) {
    if (const auto given = keys.find("cropType"))
      type = static_cast<Type>(given->choice({"center", "randomSide", "randomArea", "multiView10"}));
    if (side.low > 0 && area.low > 0) keys.at("areaRatio").reject("sideRatio is given too; keep one");
    if (const auto given = keys.find("cropSize")) size = given->integers();
    const auto jitter = keys.find("jitterType");
    if (!jitter || jitter->choice({"none", "uniRatio"}) == 0) {
      for (Interval* each : {&side, &area, &aspect}) each->high = each->low;
    }
    flips = keys.flag("hflip", is_random()) && type != Type::ten_views;
  }

  bool is_random() const { return type == Type::random_side || type == Type::random_area; }

  /// The whole image, if ten draws don't fit in it.
  data::Region sized(int64_t width, int64_t height, Random& random) const {
    constexpr int kAttempts = 10;
    if (std::ranges::min(size) > 0) return {0, 0, std::min(width, size[0]), std::min(height, size.back())};
    const auto draw = [&](const Interval& interval) { return uniform(random, interval.low, interval.high); };
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      data::Region region{0, 0, width, height};
      if (side.low > 0)
        region.width = region.height = std::llround(static_cast<double>(std::min(width, height)) * draw(side));
      if (area.low > 0)
        region.width = region.height = std::llround(std::sqrt(static_cast<double>(width * height) * draw(area)));
      if (const double ratio = draw(aspect); ratio != 1) {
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
  data::Region region(int64_t width, int64_t height, int view, Random& random) const {
    constexpr int kPlaces = 5;
    data::Region region = sized(width, height, random);
    const int place = type == Type::ten_views ? view % kPlaces : kPlaces - 1;
    const auto offset = [&](int64_t room, bool is_far) {
      if (is_random()) return static_cast<int64_t>(uniform(random) * static_cast<double>(room + 1));
      return place == kPlaces - 1 ? room / 2 : is_far ? room : 0;
    };
    region.left = offset(width - region.width, place % 2 == 1);
    region.top = offset(height - region.height, place >= 2);
    region.is_mirrored = type == Type::ten_views ? view >= kPlaces : flips && uniform(random) < 0.5;
    return region;
  }

  Type type = Type::centre;
  Interval side, area, aspect;
  Ints size{0};
  bool flips;
};

void Augmentation::check_order(const Config& keys) const {
  if (!loaders_.empty()) fail("{}", keys.place().describe("Crop and Scale must come before Color, Intensity and Mean"));
}

void Augmentation::add_crop(const Config& keys) {
  check_order(keys);
  const auto own = std::make_shared<const Crop>(keys);
  has_ten_views |= own->type == Crop::Type::ten_views;
  pixels_ = -1;
  if (!first_crop_ && shapings_.empty()) {
    first_crop_ = own;
    return;
  }
  shapings_.emplace_back([own](const data::Image& image, int view, Random& random) {
    return data::crop(image, own->region(image.width, image.height, view, random));
  });
}

void Augmentation::add_scale(const Config& keys) {
  check_order(keys);
  data::Fitting fitting{.pad_value =
                            static_cast<int>(std::clamp<int64_t>(keys.integer("padValue", -1), -1, UINT8_MAX))};
  if (const auto given = keys.find("scaleMode"))
    fitting.mode = static_cast<data::Fitting::Mode>(given->choice({"fill", "crop", "pad"}));
  if (const auto given = keys.find("interpolations"))
    fitting.interpolation = static_cast<data::Interpolation>(given->choice({"linear", "nearest", "cubic", "lanczos"}));
  const int64_t width = keys.at("width").size_from(1);
  const int64_t height = keys.at("height").size_from(1);
  channels = keys.at("channels").choice({"1", "3"}) == 0 ? 1 : 3;
  pixels_ = element_count(Ints{width, height});
  shapings_.emplace_back(
      [=](const data::Image& image, int, Random&) { return data::fitted(image, width, height, fitting); });
}

void Augmentation::add_colour(const Config& keys) {
  const double brightness = radius_of(keys, "brightnessRadius");
  const double contrast = radius_of(keys, "contrastRadius");
  const double saturation = radius_of(keys, "saturationRadius");
  if (brightness + contrast + saturation == 0) return;
  const Recolour jitter = [=](Planes& image, Random& random) {
    if (brightness + contrast > 0) {
      const double mean =
          std::reduce(image.values.begin(), image.values.end(), 0.0) / static_cast<double>(image.values.size());
      const double shift = uniform(random, -brightness, brightness) * mean;
      scale_and_shift(image.values, 1 + uniform(random, -contrast, contrast), shift);
    }
    if (saturation > 0 && image.channels == 3)
      saturate(image, static_cast<float>(1 + uniform(random, -saturation, saturation)));
  };
  loaders_.emplace_back([jitter](const Warn&) { return Recolour(jitter); });
}

void Augmentation::add_intensity(const Config& keys) {
  const std::string path = portable_path(keys.text("intensityFile", ""));
  const double deviation = keys.number("intensityStdDev", 0);
  if (path.empty() || deviation == 0) return;
  loaders_.emplace_back([=](const Warn&) -> Recolour {
    const std::vector<double> values = data::read_opencv_matrix(path, "EigVal");
    const std::vector<double> vectors = data::read_opencv_matrix(path, "EigVec");
    if (values.size() != 3 || vectors.size() != 9) fail("{}: expected 3 values in EigVal, and 9 in EigVec", path);
    return [=](Planes& image, Random& random) {
      std::array<double, 3> weights{};
      for (size_t i = 0; i < weights.size(); ++i) weights[i] = normal(random) * deviation * values[i];
      // The rows are red, green and blue.
      for (int64_t row = 0; row < image.channels; ++row)
        scale_and_shift(image.plane(image.channels - 1 - row), 1,
                        std::inner_product(weights.begin(), weights.end(), &vectors[3 * row], 0.0));
    };
  });
}

void Augmentation::add_mean(const Config& keys) {
  const std::string path = portable_path(keys.text("meanFile", ""));
  if (path.empty()) return;
  loaders_.emplace_back([path, count = channels](const Warn& warn) -> Recolour {
    const std::vector<double> interleaved = data::read_opencv_matrix(path);
    std::vector<float> mean;
    for (int64_t channel = 0; channel < count; ++channel) {
      for (size_t i = channel; i < interleaved.size(); i += count) mean.push_back(static_cast<float>(interleaved[i]));
    }
    return [=, has_warned = std::make_shared<std::atomic<bool>>()](Planes& image, Random&) {
      if (mean.size() == image.values.size()) {
        std::ranges::transform(image.values, mean, image.values.begin(), std::minus{});
      } else if (!has_warned->exchange(true)) {
        // Models have been trained like this, so they must be scored like this.
        warn(format("{} has no effect, as in CNTK: it has {} values, but an image has {}", path, mean.size(),
                    image.values.size()));
      }
    };
  });
}

void Augmentation::add(const Config& keys) {
  constexpr std::array kAdders{&Augmentation::add_crop, &Augmentation::add_scale, &Augmentation::add_colour,
                               &Augmentation::add_intensity, &Augmentation::add_mean};
  const size_t type = keys.at("type").choice({"Crop", "Scale", "Color", "Intensity", "Mean", "Transpose", "Cast"});
  if (type < kAdders.size()) (this->*kAdders[type])(keys);
  if (type == kAdders.size()) add_transpose();
}

void Augmentation::load(const Warn& warn) {
  for (const auto& loader : std::exchange(loaders_, {})) recolourings_.push_back(loader(warn));
}

void Augmentation::apply(std::string_view file, int view, uint64_t seed, data::StreamData& to) const {
  Random random(seed);
  data::Image image = data::decode_image(file, channels, [&](int64_t width, int64_t height) {
    return first_crop_ ? first_crop_->region(width, height, view, random) : data::Region{0, 0, width, height};
  });
  for (const auto& shape : shapings_) image = shape(image, view, random);
  if (std::ssize(image.pixels) != element_count(to.sample)) {
    fail("the image is {} x {} x {}, but a sample has {} values; add a Scale transform", image.width, image.height,
         image.channels, element_count(to.sample));
  }

  thread_local Planes planes;
  to_planes(image, planes);
  for (const Recolour& recolour : recolourings_) recolour(planes, random);
  if (is_planar_ || channels == 1) return append(to, std::span<const float>(planes.values));
  for (int64_t pixel = 0; pixel < planes.pixels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) to.add(planes.plane(channel)[pixel]);
  }
}

}  // namespace cntk::loader
