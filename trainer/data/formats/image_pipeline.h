#pragma once

#include <memory>
#include <random>

#include "base/tensor.h"
#include "data/formats/image.h"

namespace cntk::data {

/// Which part of an image CNTK's Crop keeps.
struct Crop {
  enum class Type : uint8_t { centre, random_side, random_area, ten_views };
  struct Interval {
    double low = 0;
    double high = 0;
  };

  bool is_random() const { return type == Type::random_side || type == Type::random_area; }

  Type type = Type::centre;
  Interval side;  ///< as a share of the shorter one
  Interval area;
  Interval aspect{1, 1};
  Ints size{0};  ///< the width and height, or one for both, if they are fixed
  bool flips = false;
};

/// From the bytes of a file to a sample, for training and scoring alike. Each step follows those added so far, except
/// that all which change the shape come first. Until the end, channels are blue, green and red, from 0 to 255.
class ImagePipeline {
 public:
  void add_crop(const Crop& crop);
  /// A negative size is the image's own.
  void add_scale(int64_t width, int64_t height, const Fitting& fitting);
  /// As torchvision's Resize and CenterCrop, which keep this share of the shorter side.
  void add_antialiased_centre(int64_t width, int64_t height, double share);

  void add_colour_jitter(double brightness, double contrast, double saturation);
  /// Shifts colours along the eigenvectors in one of OpenCV's files.
  void add_intensity_jitter(const std::string& path, double deviation);
  /// Subtracts the image in one of OpenCV's files.
  void add_mean(const std::string& path);
  /// Each has a number for each channel, in the order of the sample.
  void add_normalization(std::vector<double> mean, std::vector<double> deviation);

  struct Sample {
    Ints shape;
    std::span<const float> values;  ///< valid until this thread's next call
  };
  /// `view` is which of an image's ten this is. Several threads may call it at once.
  Sample apply(std::string_view file, int view, uint64_t seed) const;

  /// Of a sample; -1 if it depends on the image.
  int64_t size() const { return pixels_ < 0 ? -1 : pixels_ * channels; }

  int64_t channels = 3;
  bool has_ten_views = false;
  /// The sample is [channels, height, width], rather than [height, width, channels].
  bool is_planar = false;
  bool is_rgb = false;

  using Random = std::minstd_rand;
  struct Planes;

 private:
  /// Only a crop that comes first can save decoding.
  std::optional<Crop> first_crop_;
  std::vector<std::function<Image(const Image&, int view, Random&)>> shapings_;
  std::vector<std::function<void(Planes&, Random&)>> recolourings_;
  int64_t pixels_ = -1;
};

}  // namespace cntk::data
