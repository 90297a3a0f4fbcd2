#pragma once

#include "data/formats/image.h"
#include "data/formats/lines.h"
#include "data/formats/reader.h"

namespace cntk::data {

/// What is done to an image, in this order. The defaults are those of CNTK's image reader.
struct ImageOptions {
  double crop = 0;  ///< if not 0, keep a central square whose side is this share of the shorter one
  Fitting fitting;
  bool rgb = false;  ///< CNTK's order is blue, green, red
  /// A mean file of CNTK's, or a number for all channels or for each, in the model's order.
  std::string mean;
  std::vector<double> deviation;
};

bool has_image_extension(std::string_view path);

/// The first request is the image, as [channels, height, width] or [height, width, channels]; a second is the label.
/// `path` is one image, or a folder whose images are taken in order of their paths and labelled by their own folders.
std::unique_ptr<Reader> open_images(const std::string& path, std::vector<StreamRequest> requests, Shard shard,
                                    ImageOptions options);

/// A map has a line for each image: `[key TAB] path [TAB label]`. Paths are relative to the map, or to the current
/// folder.
std::unique_ptr<Reader> open_image_map(Lines lines, std::vector<StreamRequest> requests, Shard shard,
                                       ImageOptions options);

}  // namespace cntk::data
