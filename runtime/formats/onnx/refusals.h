#pragma once

#include <string>
#include <vector>

namespace cntk::onnx {

/// The nodes that can't be run, gathered so that one message names them all.
class Refusals {
 public:
  /// `kind` is the node's operation and opset.
  void add(const std::string& label, const std::string& kind, const std::string& reason);
  size_t count() const { return count_; }
  /// Does nothing if there are none.
  void raise() const;

 private:
  struct Group {
    std::string kind, reason;
    std::vector<std::string> labels;
  };
  std::vector<Group> groups_;
  size_t count_ = 0;
};

}  // namespace cntk::onnx
