#pragma once

#include <optional>

#include "base/lru_cache.h"
#include "cuda/cudnn_descriptor.h"
#include "ops/attention.h"

namespace cntk::cuda {

/// One session's plans for cuDNN's fused attention. The layers of a model share them, and so do sizes, where cuDNN can
/// use one compiled kernel for several.
class AttentionPlans {
 public:
  /// The ids of a plan's tensors. The scale is a float on the host.
  enum Id : uint8_t { query, key, value, result, scale, mask };

  /// `type` is that of every tensor, and their offsets are left to the caller. Empty if cuDNN declines.
  std::optional<Descriptor> find(const AttentionSizes& sizes, bool has_mask, DType type, cudnnHandle_t handle);

 private:
  static constexpr size_t kKept = 32;

  LruCache<Ints, std::optional<Descriptor>> plans_{kKept};
  LruCache<Ints, Descriptor> kernels_{kKept};
};

}  // namespace cntk::cuda
