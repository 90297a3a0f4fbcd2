#include "base/processor.h"

#include <immintrin.h>

namespace cntk::processor {
namespace {

/// Without F16C, each element costs a library call. Highway's stand-in for it does not keep infinities.
[[gnu::target("f16c")]] int64_t convert_groups(const void* from, void* to, bool narrows, int64_t count) {
  constexpr int64_t kGroup = 8;
  for (int64_t i = 0; i < count / kGroup; ++i) {
    if (narrows) {
      const __m256 floats = _mm256_loadu_ps(static_cast<const float*>(from) + i * kGroup);
      _mm_storeu_si128(static_cast<__m128i*>(to) + i, _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    } else {
      const __m128i halves = _mm_loadu_si128(static_cast<const __m128i*>(from) + i);
      _mm256_storeu_ps(static_cast<float*>(to) + i * kGroup, _mm256_cvtph_ps(halves));
    }
  }
  return count / kGroup * kGroup;
}

}  // namespace

void relax() { _mm_pause(); }

uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
const uint64_t kFlushToZero = 0x8040;

int64_t convert_halves(const void* from, void* to, bool narrows, int64_t count) {
  return __builtin_cpu_supports("f16c") ? convert_groups(from, to, narrows, count) : 0;
}

bool has_byte_dot_product() { return __builtin_cpu_supports("avx512vnni") != 0; }

}  // namespace cntk::processor
