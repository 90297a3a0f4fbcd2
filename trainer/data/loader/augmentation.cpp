#include "data/loader/augmentation.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace cntk::loader {
namespace {

using data::Crop;
using data::ImagePipeline;

Crop::Interval interval_of(const Config& keys, std::string_view key, double absent, double most) {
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

}  // namespace

void Augmentation::check_order(const Config& keys) const {
  if (!recolourings_.empty())
    fail("{}", keys.place().describe("Crop and Scale must come before Color, Intensity and Mean"));
}

void Augmentation::add_crop(const Config& keys) {
  check_order(keys);
  Crop crop{.side = interval_of(keys, "sideRatio", 0, 1),
            .area = interval_of(keys, "areaRatio", 0, 1),
            .aspect = interval_of(keys, "aspectRatio", 1, 100)};
  if (const auto given = keys.find("cropType"))
    crop.type = static_cast<Crop::Type>(given->choice({"center", "randomSide", "randomArea", "multiView10"}));
  if (crop.side.low > 0 && crop.area.low > 0) keys.at("areaRatio").reject("sideRatio is given too; keep one");
  if (const auto given = keys.find("cropSize")) crop.size = given->integers();
  const auto jitter = keys.find("jitterType");
  if (!jitter || jitter->choice({"none", "uniRatio"}) == 0) {
    for (Crop::Interval* each : {&crop.side, &crop.area, &crop.aspect}) each->high = each->low;
  }
  crop.flips = keys.flag("hflip", crop.is_random()) && crop.type != Crop::Type::ten_views;
  shaping.add_crop(crop);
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
  shaping.channels = keys.at("channels").choice({"1", "3"}) == 0 ? 1 : 3;
  shaping.add_scale(width, height, fitting);
}

void Augmentation::add_colour(const Config& keys) {
  const double brightness = radius_of(keys, "brightnessRadius");
  const double contrast = radius_of(keys, "contrastRadius");
  const double saturation = radius_of(keys, "saturationRadius");
  if (brightness + contrast + saturation == 0) return;
  recolourings_.emplace_back(
      [=](ImagePipeline& pipeline) { pipeline.add_colour_jitter(brightness, contrast, saturation); });
}

void Augmentation::add_intensity(const Config& keys) {
  const std::string path = portable_path(keys.text("intensityFile", ""));
  const double deviation = keys.number("intensityStdDev", 0);
  if (path.empty() || deviation == 0) return;
  recolourings_.emplace_back([=](ImagePipeline& pipeline) { pipeline.add_intensity_jitter(path, deviation); });
}

void Augmentation::add_mean(const Config& keys) {
  const std::string path = portable_path(keys.text("meanFile", ""));
  if (!path.empty()) recolourings_.emplace_back([=](ImagePipeline& pipeline) { pipeline.add_mean(path); });
}

void Augmentation::add(const Config& keys) {
  constexpr std::array kAdders{&Augmentation::add_crop, &Augmentation::add_scale, &Augmentation::add_colour,
                               &Augmentation::add_intensity, &Augmentation::add_mean};
  const size_t type = keys.at("type").choice({"Crop", "Scale", "Color", "Intensity", "Mean", "Transpose", "Cast"});
  if (type < kAdders.size()) (this->*kAdders[type])(keys);
  if (type == kAdders.size()) shaping.is_planar = true;
}

ImagePipeline Augmentation::load() const {
  ImagePipeline pipeline = shaping;
  for (const auto& add_to : recolourings_) add_to(pipeline);
  return pipeline;
}

}  // namespace cntk::loader
