#pragma once

namespace cntk::cuda {

/// Of the first `count` GPUs, the one with the most free memory; 0 if the driver does not say. No context is made.
int freest_gpu(int count);

}  // namespace cntk::cuda
