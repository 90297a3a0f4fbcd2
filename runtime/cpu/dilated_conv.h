#pragma once

#include "cpu/indirect_conv.h"
#include "cpu/packed_matrix.h"
#include "exec/device.h"

namespace cntk::cpu {

/// Whether so many of an image's taps fall in the padding that they are worth leaving out.
bool is_mostly_padding(const SlidingWindow& window);
/// For such a layer.
Launch bind_dilated_conv(const Call& call, const Panels& weights, ThreadPool& pool);

}  // namespace cntk::cpu
