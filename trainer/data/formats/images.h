#pragma once

#include "data/formats/image_transform.h"
#include "data/formats/lines.h"
#include "data/formats/reader.h"

namespace cntk::data {

/// How images become sequences. A picture that can't be decoded is reported and left out, unless none at the start can.
struct ImageReading {
  std::vector<StreamRequest> requests;  ///< the image, and perhaps its label
  ImageTransform transform;
  Shard shard;
  int threads;
  Warn warn;
};

/// `path` is one image, or a folder whose images are taken in order of their paths and labelled by their own folders.
std::unique_ptr<Reader> open_images(const std::string& path, ImageReading reading);

/// A map has a line for each image: `[key TAB] path [TAB label]`.
std::unique_ptr<Reader> open_image_map(Lines lines, ImageReading reading);

}  // namespace cntk::data
