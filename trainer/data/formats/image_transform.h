#pragma once

#include "data/formats/images.h"

namespace cntk::data {

/// Turns image files into a model's samples.
class ImageTransform {
 public:
  ImageTransform(const Ints& sample, const ImageOptions& options);

  /// In the shape of the sample, with the image's own size where the model left that open.
  Tensor load(const std::string& path) const;

 private:
  ImageOptions options_;
  Ints sample_;
  size_t height_axis_ = 0;
  int64_t channels_ = 1;
  bool channels_last_ = false;
  std::vector<double> mean_;  // for each channel, or for each value of [height, width, blue green red]
};

}  // namespace cntk::data
