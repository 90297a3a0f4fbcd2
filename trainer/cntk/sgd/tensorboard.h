#pragma once

#include "formats/cntk/network.h"

namespace cntk::sgd {

/// A new event file for TensorBoard, which may be read while it grows.
class TensorBoard {
 public:
  /// It begins with the network's graph, if that has any nodes.
  TensorBoard(const std::string& folder, const Network& network);

  void add(const std::string& tag, double value, int64_t step);
  /// [images, channels, height, width], with 1, 3 or 4 channels. Each is stretched to run from black to white.
  void add_images(const std::string& tag, const Tensor& images, int64_t step);

 private:
  void append(std::string_view record);

  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace cntk::sgd
