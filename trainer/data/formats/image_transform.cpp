#include "data/formats/image_transform.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "data/formats/image.h"
#include "data/formats/opencv_matrix.h"

namespace cntk::data {
namespace {

/// Numbers separated by commas, or else the name of an OpenCV XML file with one matrix.
std::vector<double> read_mean(const std::string& text) {
  if (text.find_first_not_of("0123456789.,+-eE ") != std::string::npos) return read_opencv_matrix(text);
  std::vector<double> numbers;
  for (const std::string_view word : words_of(text, ", ")) {
    const std::optional<double> number = parse_number(word);
    if (!number) fail("the mean: value {} is not a number", numbers.size() + 1);
    numbers.push_back(*number);
  }
  return numbers;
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
  const auto centre = [&](int64_t width, int64_t height) -> Region {
    if (options_.crop == 0) return {0, 0, width, height};
    const int64_t side =
        std::max<int64_t>(std::llround(static_cast<double>(std::min(width, height)) * options_.crop), 1);
    return {(width - side) / 2, (height - side) / 2, side, side};
  };
  const MappedFile file(path);
  Image image = with_context(path, [&] { return decode_image(file.bytes(), channels_, centre); });
  Ints shape = sample_;
  int64_t& height = shape[height_axis_];
  int64_t& width = shape[height_axis_ + 1];
  if (height < 0) height = image.height;
  if (width < 0) width = image.width;
  image = fitted(image, width, height, options_.fitting);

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
