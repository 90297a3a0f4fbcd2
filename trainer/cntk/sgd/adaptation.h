#pragma once

#include "config/config.h"
#include "formats/cntk/network.h"

namespace cntk::sgd {

/// What an adapt command adds to training: the model to begin with, and a pull towards that model's outputs.
class Adaptation {
 public:
  explicit Adaptation(const Config& command);

  const std::string& original_path() const { return original_; }
  /// The network to take gradients of. With KL regularisation its labels are mixed with the original model's output,
  /// by nodes that are added after the network's own.
  Network objective(Network network) const;

 private:
  std::string original_;
  std::optional<Setting> reference_;
  double weight_ = 0;
};

}  // namespace cntk::sgd
