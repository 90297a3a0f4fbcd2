#pragma once

#include "config/config.h"
#include "sgd/log.h"
#include "sgd/value_format.h"

namespace cntk::sgd {

/// Takes the values of one node, a minibatch at a time. A file appears whole, or not at all.
class NodeWriter {
 public:
  virtual ~NodeWriter() = default;
  virtual void write(const TensorView& value, Layout layout, const ValueFormat::Context& context) = 0;
  virtual void finish() = 0;
};

/// Where the values of a write command go: to text files at outputPath, or as its `writer` section says.
struct Destination {
  /// Opens no file.
  Destination(const Config& command, Log& log);

  std::string description;
  bool is_standard_output = false;
  std::function<std::unique_ptr<NodeWriter>(const std::string& node)> open;
};

}  // namespace cntk::sgd
