#pragma once

#include "formats/cntk/network.h"
#include "loop/log.h"
#include "loop/value_format.h"

namespace cntk::loop {

/// Logs the values of Trace nodes, and of those that traceNodeNamesReal, -Category and -Sparse list.
class Tracer {
 public:
  explicit Tracer(const Config& section);

  /// Finds what there is to trace when `roots` are computed, and returns the nodes whose values log() needs.
  std::vector<int> attach(const Network& network, const std::vector<int>& roots, Log& log);
  /// Call it after each minibatch. `value_of` takes a position among those nodes.
  void log(const std::function<TensorView(size_t)>& value_of, Log& log);

 private:
  struct Traced {
    std::string heading;
    std::string name;
    ValueFormat format;
    int64_t first;
    int64_t frequency;
    Layout layout = Layout::tensor;
  };

  std::vector<std::pair<std::string, std::optional<Setting>>> lists_;  // by the type of their format
  std::vector<Traced> traced_;
  int64_t minibatches_ = 0;
};

}  // namespace cntk::loop
