#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// Numbers in (0, 1), from SplitMix64 of the seed, the call's number and the position.
struct RandomUniform {
  unsigned long long seed;

  CNTK_FN void operator()(Index i, const auto* call, auto* out) const {
    const auto mix = [](unsigned long long z) {
      z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9ULL;
      z = (z ^ (z >> 27U)) * 0x94d049bb133111ebULL;
      return z ^ (z >> 31U);
    };
    const auto bits = mix(mix(mix(seed) + *call) + (i + 1ULL) * 0x9e3779b97f4a7c15ULL);
    store(out + i, (double(bits >> 41U) + 0.5) / 8388608.0);
  }
};

}  // namespace cntk::portable
