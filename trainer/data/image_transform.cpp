#include "data/image_transform.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/file.h"
#include "data/image.h"

namespace cntk::data {
namespace {

/// Numbers separated by commas, or else the name of an OpenCV XML file with one matrix.
std::vector<double> read_mean(std::string text) {
  const bool is_list = text.find_first_not_of("0123456789.,+-eE ") == std::string::npos;
  const std::string source = is_list ? "the mean" : text;
  if (is_list) {
    std::ranges::replace(text, ',', ' ');
  } else {
    constexpr std::string_view kOpen = "<data>";
    const MappedFile file(text);
    const size_t begin = file.bytes().find(kOpen);
    const size_t end = file.bytes().find("</data>", begin);
    if (end == std::string_view::npos) fail("{}: this is not a mean file: it has no <data>", source);
    text = file.bytes().substr(begin + kOpen.size(), end - begin - kOpen.size());
  }
  std::istringstream words(text);
  std::vector<double> numbers;
  for (double number = 0; words >> number;) numbers.push_back(number);
  if (!words.eof()) fail("{}: value {} is not a number", source, numbers.size() + 1);
  return numbers;
}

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

Image fitted(const Image& image, int64_t width, int64_t height, const ImageOptions& options) {
  using Resize = ImageOptions::Resize;
  if (options.resize == Resize::fill) return resize(image, width, height);
  const bool width_decides = (image.width * height < image.height * width) == (options.resize == Resize::crop);
  const auto scaled = [](int64_t size, int64_t to, int64_t from) {
    return std::max<int64_t>((2 * size * to + from) / (2 * from), 1);
  };
  const Image whole = width_decides ? resize(image, width, scaled(image.height, width, image.width))
                                    : resize(image, scaled(image.width, height, image.height), height);
  return options.resize == Resize::crop ? crop_centre(whole, width, height)
                                        : padded(whole, width, height, options.pad_value);
}

}  // namespace

ImageTransform::ImageTransform(const Ints& sample, const ImageOptions& options)
    : options_(options), sample_(sample), mean_(read_mean(options.mean)) {
  const auto counts_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (sample.size() >= 3 && counts_channels(sample.end()[-3])) {
    channels_ = sample.end()[-3];
    height_axis_ = sample.size() - 2;
  } else if (sample.size() >= 3 && counts_channels(sample.back())) {
    channels_ = sample.back();
    channels_last_ = true;
    height_axis_ = sample.size() - 3;
  } else if (sample.size() != 2) {
    fail("the input's samples are {}, which is not the shape of a grey or colour image", to_string(sample));
  }
  if (sample.size() > 3 && std::any_of(sample.begin(), sample.end() - 3, [](int64_t size) { return size != 1; })) {
    fail("the input's samples are {}, which is more than one image", to_string(sample));
  }
  for (std::vector<double>* numbers : {&mean_, &options_.deviation}) {
    if (numbers->size() <= 1)
      numbers->resize(channels_, numbers->empty() ? (numbers == &mean_ ? 0 : 1) : numbers->front());
  }
  if (std::ssize(options_.deviation) != channels_)
    fail("there are {} deviations for {} channels", options_.deviation.size(), channels_);
}

Tensor ImageTransform::load(const std::string& path) const {
  Image image = read_image(path, channels_);
  if (options_.crop != 0) {
    const int64_t side =
        std::max<int64_t>(std::llround(static_cast<double>(std::min(image.width, image.height)) * options_.crop), 1);
    image = crop_centre(image, side, side);
  }
  Ints shape = sample_;
  int64_t& height = shape[height_axis_];
  int64_t& width = shape[height_axis_ + 1];
  if (height < 0) height = image.height;
  if (width < 0) width = image.width;
  image = fitted(image, width, height, options_);

  const bool mean_is_image = std::ssize(mean_) != channels_;
  if (mean_is_image && mean_.size() != image.pixels.size()) {
    fail("the mean has {} values; expected {}, or {} for an image of {} by {}", mean_.size(), channels_,
         image.pixels.size(), width, height);
  }
  const Tensor result(DType::f32, shape);
  for (int64_t channel = 0; channel < channels_; ++channel) {
    const int64_t source = options_.rgb ? channel : channels_ - 1 - channel;
    for (int64_t pixel = 0; pixel < width * height; ++pixel) {
      const double mean = mean_[mean_is_image ? pixel * channels_ + channels_ - 1 - source : channel];
      result.data<float>()[channels_last_ ? pixel * channels_ + channel : channel * width * height + pixel] =
          static_cast<float>((image.pixels[pixel * channels_ + source] - mean) / options_.deviation[channel]);
    }
  }
  return result;
}

}  // namespace cntk::data
