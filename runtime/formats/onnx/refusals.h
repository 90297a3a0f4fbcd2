#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace cntk::onnx {

/// The nodes that can't be run, gathered so that one short message counts them all.
class Refusals {
 public:
  struct Kind {
    /// Such as "an input", for what is no node.
    Kind(const char* what) : operation(what) {}  // NOLINT(google-explicit-constructor)
    Kind(std::string name, int64_t version) : operation(std::move(name)), opset(version) {}
    std::string to_string() const;
    bool operator==(const Kind&) const = default;

    std::string operation;
    int64_t opset = -1;
  };

  void add(const std::string& label, const Kind& kind, const std::string& reason);
  size_t count() const { return count_; }
  /// Does nothing if there are none.
  void raise() const;

 private:
  struct Group {
    Kind kind;
    std::string reason;
    std::set<std::string> labels;  // The body of a loop may be read more than once.
  };
  std::string summary() const;

  std::vector<Group> groups_;
  size_t count_ = 0;
};

}  // namespace cntk::onnx
