#pragma once

#include <optional>

#include "distributed/gradient_exchange.h"

namespace cntk::distributed {

/// A config's ParallelTrain section. Each schedule has an element for each epoch, and its last goes on.
struct Settings {
  enum class Method { none, data_parallel, model_averaging, block_momentum, asynchronous };

  Method method = Method::none;
  /// Before it, every rank trains on whole minibatches. Counted from 0.
  int64_t first_epoch = 0;

  GradientFormat gradients;
  Ints bits{32};

  /// For the methods that share models: after how many samples, of all ranks together.
  Ints block_samples;

  struct BlockMomentum {
    double momentum = 0;
    double rate = 1;
    bool is_nesterov = true;
    bool resets_learner = true;
  } block;

  /// How an asynchronous run eases in. At first, only a share of each rank's changes counts.
  struct Easing {
    enum class Kind { none, linear, staircase } kind = Kind::none;
    double share = 0.1;
    int64_t exchanges = 256;
  } easing;
};

}  // namespace cntk::distributed
