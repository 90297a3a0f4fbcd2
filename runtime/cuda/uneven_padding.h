#pragma once

// cuDNN accepts more padding at one end of an axis than at the other, but many of its engines for a convolution's two
// gradients then give wrong numbers (cuDNN 9 on Hopper). A transposed convolution is one of those gradients.

#include "cuda/stream.h"
#include "ops/conv_pool.h"

namespace cntk::cuda {

/// Pads both ends alike wherever the extra padding is too little for another window, and so does no harm.
WindowSizes evened(WindowSizes window);

/// Gives `bind` the same call on a wide tensor that has its padding written out. Empty if `bind` gives nothing.
Launch with_padding_written_out(const Gpu& gpu, CudaStream& stream, const Call& call, WindowSizes window,
                                const std::function<Launch(const Call&, const WindowSizes&)>& bind);

}  // namespace cntk::cuda
