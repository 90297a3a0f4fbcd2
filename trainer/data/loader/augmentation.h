#pragma once

#include <random>

#include "config/config.h"
#include "data/formats/image.h"
#include "data/loader/deserializer.h"

namespace cntk::loader {

/// CNTK's image transforms, from the bytes of a file to a sample: blue, green and red, from 0 to 255.
class Augmentation {
 public:
  /// Each reads the keys of one transform, which follows those added so far.
  void add_crop(const Config& keys);
  void add_scale(const Config& keys);
  void add_colour(const Config& keys);
  void add_intensity(const Config& keys);
  void add_mean(const Config& keys);
  /// The sample is [channels, height, width], rather than [height, width, channels].
  void add_transpose() { is_planar_ = true; }
  /// By its `type`.
  void add(const Config& keys);

  /// Reads the files that the transforms name. Call it before apply().
  void load(const Warn& warn);
  /// `view` is which of an image's ten this is. Several threads may call it at once.
  void apply(std::string_view file, int view, uint64_t seed, data::StreamData& to) const;

  /// Of a sample; -1 if it depends on the image.
  int64_t size() const { return pixels_ < 0 ? -1 : pixels_ * channels; }

  int64_t channels = 3;
  bool has_ten_views = false;

  using Random = std::minstd_rand;
  struct Planes;

 private:
  struct Crop;
  using Recolour = std::function<void(Planes&, Random&)>;
  void check_order(const Config& keys) const;

  /// Only a crop that comes first can save decoding.
  std::shared_ptr<const Crop> first_crop_;
  std::vector<std::function<data::Image(const data::Image&, int view, Random&)>> shapings_;
  std::vector<std::function<Recolour(const Warn&)>> loaders_;
  std::vector<Recolour> recolourings_;
  int64_t pixels_ = -1;
  bool is_planar_ = false;
};

}  // namespace cntk::loader
