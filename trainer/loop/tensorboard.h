#pragma once

#include "formats/cntk/network.h"

namespace cntk::loop {

/// A new event file for TensorBoard, which may be read while it grows.
class TensorBoard {
 public:
  /// It begins with the network's graph.
  TensorBoard(const std::string& folder, const Network& network);

  void add(const std::string& tag, double value, int64_t step);

 private:
  void append(std::string_view record);

  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

}  // namespace cntk::loop
