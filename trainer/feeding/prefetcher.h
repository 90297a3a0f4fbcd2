#pragma once

#include "feeding/packer.h"

namespace cntk::feeding {

/// Runs a packer on threads of its own, a bounded way ahead. Nothing else may use its randomiser meanwhile.
class Prefetcher {
 public:
  explicit Prefetcher(Packer packer);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// Empty at the end. An error is thrown in its place among the minibatches.
  std::optional<Minibatch> next();

 private:
  struct Queue;
  std::unique_ptr<Queue> queue_;
};

}  // namespace cntk::feeding
