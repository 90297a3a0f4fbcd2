#pragma once

#include "formats/cntk/network.h"
#include "sgd/log.h"
#include "sgd/value_format.h"

namespace cntk::sgd {

/// Logs the values of Trace nodes, and of those that traceNodeNamesReal, -Category and -Sparse list.
class Tracer {
 public:
  explicit Tracer(const Config& section);

  /// Finds what there is to trace when `roots` are computed, and returns the nodes whose values log() needs.
  std::vector<int> attach(const Network& network, const std::vector<int>& roots);
  /// Takes a position among those nodes.
  using Fetch = std::function<TensorView(size_t)>;
  /// Call it after each minibatch. Only training has a `gradient_of`.
  void log(const Fetch& value_of, const Fetch& gradient_of, Log& log);

 private:
  struct Traced {
    std::string say;
    std::string prototype;
    std::string name;
    ValueFormat format;
    int64_t first;
    int64_t frequency;
    bool shows_gradient = false;
    Layout layout = Layout::tensor;
  };

  std::vector<std::pair<std::string, std::optional<Setting>>> lists_;  // by the type of their format
  std::vector<Traced> traced_;
  int64_t minibatches_ = 0;
};

}  // namespace cntk::sgd
