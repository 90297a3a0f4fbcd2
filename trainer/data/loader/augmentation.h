#pragma once

#include "config/config.h"
#include "data/formats/image_pipeline.h"

namespace cntk::loader {

/// CNTK's image transforms, as a config describes them.
class Augmentation {
 public:
  /// Each reads the keys of one transform, which follows those added so far.
  void add_crop(const Config& keys);
  void add_scale(const Config& keys);
  void add_colour(const Config& keys);
  void add_intensity(const Config& keys);
  void add_mean(const Config& keys);
  /// By its `type`.
  void add(const Config& keys);

  /// With all the transforms. It reads the files that they name.
  data::ImagePipeline load() const;

  /// Without the transforms of colours.
  data::ImagePipeline shaping;

 private:
  void check_order(const Config& keys) const;

  std::vector<std::function<void(data::ImagePipeline&)>> recolourings_;
};

}  // namespace cntk::loader
