#include "data/formats/image_transform.h"

#include <algorithm>

#include "data/formats/lines.h"

namespace cntk::data {
namespace {

constexpr int64_t kTorchvisionSide = 224;
constexpr double kTorchvisionShare = 0.875;

bool counts_channels(int64_t size) { return size == 1 || size == 3; }

bool is_list_of_numbers(const std::string& text) {
  return text.find_first_not_of("0123456789.,+-eE ") == std::string::npos;
}

std::vector<double> numbers_in(const std::string& text) {
  std::vector<double> numbers;
  for (const std::string_view word : words_of(text, ", ")) {
    const std::optional<double> number = parse_number(word);
    if (!number) fail("the mean: value {} is not a number", numbers.size() + 1);
    numbers.push_back(*number);
  }
  return numbers;
}

std::vector<double> for_each_channel(std::vector<double> numbers, int64_t channels, double absent,
                                     std::string_view what) {
  if (numbers.size() <= 1) numbers.resize(channels, numbers.empty() ? absent : numbers[0]);
  if (std::ssize(numbers) != channels)
    fail("the {} has {} values, but an image has {} channels", what, numbers.size(), channels);
  return numbers;
}

void add_normalization(ImagePipeline& pipeline, const ImageOptions& options) {
  std::vector<double> mean;
  std::vector<double> deviation = options.deviation;
  if (options.as_torchvision && options.mean.empty()) mean = {0.485 * 255, 0.456 * 255, 0.406 * 255};
  if (options.as_torchvision && deviation.empty()) deviation = {0.229 * 255, 0.224 * 255, 0.225 * 255};
  if (!is_list_of_numbers(options.mean)) {
    pipeline.add_mean(options.mean);
  } else if (!options.mean.empty()) {
    mean = numbers_in(options.mean);
  }
  if (mean.empty() && deviation.empty()) return;
  pipeline.add_normalization(for_each_channel(mean, pipeline.channels, 0, "mean"),
                             for_each_channel(deviation, pipeline.channels, 1, "deviation"));
}

/// The width and height. A flat sample has no axes for them.
std::pair<int64_t, int64_t> settle_size(ImageTransform& transform, const ImageOptions& options) {
  Ints& sample = transform.sample;
  const Ints& size = options.size;
  if (sample.size() == 1) return {size[0], size[1]};
  int64_t& height = sample[transform.height_axis];
  int64_t& width = sample[transform.height_axis + 1];
  if (!size.empty() && ((width >= 0 && width != size[0]) || (height >= 0 && height != size[1])))
    fail("the size is {} by {}, but the input's samples are {}", size[0], size[1], to_string(sample));
  if (!size.empty()) std::tie(width, height) = std::pair(size[0], size[1]);
  for (int64_t* side : {&width, &height}) {
    if (*side < 0 && options.as_torchvision) *side = kTorchvisionSide;
  }
  return {width, height};
}

}  // namespace

ImageTransform::ImageTransform(Ints model_sample, const ImageOptions& options) : sample(std::move(model_sample)) {
  const int64_t pixels = options.size.empty() ? 0 : element_count(options.size);
  pipeline.is_planar = true;
  if (sample.size() >= 3 && counts_channels(sample.end()[-3])) {
    pipeline.channels = sample.end()[-3];
    height_axis = sample.size() - 2;
  } else if (sample.size() >= 3 && counts_channels(sample.back())) {
    pipeline.channels = sample.back();
    pipeline.is_planar = false;
    height_axis = sample.size() - 3;
  } else if (sample.size() == 2) {
    pipeline.channels = 1;
  } else if (sample.size() == 1 && pixels > 0 && (sample[0] == pixels || sample[0] == 3 * pixels)) {
    pipeline.channels = sample[0] / pixels;
  } else {
    fail("the input's samples are {}, which is not the shape of a grey or colour image{}", to_string(sample),
         sample.size() == 1 ? "; if it is a flat one, give its --size" : "");
  }
  if (sample.size() > 3 && std::any_of(sample.begin(), sample.end() - 3, [](int64_t size) { return size != 1; }))
    fail("the input's samples are {}, which is more than one image", to_string(sample));

  pipeline.is_rgb = options.rgb.value_or(options.as_torchvision);
  const auto [width, height] = settle_size(*this, options);
  if (options.as_torchvision) {
    pipeline.add_antialiased_centre(width, height, options.crop > 0 ? options.crop : kTorchvisionShare);
  } else {
    if (options.crop > 0) pipeline.add_crop({.side = {options.crop, options.crop}});
    pipeline.add_scale(width, height, options.fitting);
  }
  add_normalization(pipeline, options);
}

Tensor ImageTransform::apply(std::string_view file) const {
  const ImagePipeline::Sample made = pipeline.apply(file, 0, 0);
  Ints shape = sample;
  if (shape.size() > 1) std::copy_n(&made.shape[pipeline.is_planar ? 1 : 0], 2, &shape[height_axis]);
  return Tensor::copy_of(made.values.data(), DType::f32, shape, DType::f32);
}

}  // namespace cntk::data
