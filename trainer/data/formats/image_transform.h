#pragma once

#include "data/formats/image_pipeline.h"

namespace cntk::data {

/// What is done to an image that is to be scored, in this order. The defaults are those of CNTK's image reader.
struct ImageOptions {
  /// Gives the defaults of torchvision's classifiers instead.
  bool as_torchvision = false;
  double crop = 0;  ///< if not 0, keep a central square whose side is this share of the shorter one
  Ints size;        ///< the width and height, for a model that does not say
  Fitting fitting;
  std::optional<bool> rgb;  ///< CNTK's order is blue, green, red
  /// A mean file of CNTK's, or a number for all channels or for each, in the model's order.
  std::string mean;
  std::vector<double> deviation;
};

/// The pipeline that gives a model's samples.
struct ImageTransform {
  /// `model_sample` is [channels, height, width] or [height, width, channels]; or flat, if the options give a size.
  ImageTransform(Ints model_sample, const ImageOptions& options);

  /// In the shape of the sample, with the image's own size where that is open.
  Tensor apply(std::string_view file) const;

  Ints sample;
  size_t height_axis = 0;
  ImagePipeline pipeline;
};

}  // namespace cntk::data
