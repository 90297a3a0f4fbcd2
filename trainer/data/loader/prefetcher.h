#pragma once

#include "data/loader/packer.h"

namespace cntk::loader {

/// Runs a packer on threads of its own, a bounded way ahead. Nothing else may use its randomiser meanwhile.
class Prefetcher {
 public:
  explicit Prefetcher(Packer packer);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// Null at the end. An error is thrown in its place among the minibatches. The next call takes back what the caller
  /// has not moved away.
  Minibatch* next();

 private:
  struct Queue;
  std::unique_ptr<Queue> queue_;
  Minibatch current_;
};

}  // namespace cntk::loader
