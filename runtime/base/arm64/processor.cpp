#include "base/processor.h"

#include <arm_neon.h>
#include <sys/auxv.h>

namespace cntk::processor {

// On most cores, "yield" takes no time at all.
void relax() { asm volatile("isb"); }

uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" ::"r"(mode) : "memory"); }
const uint64_t kFlushToZero = 1 << 24;

int64_t convert_halves(const void* from, void* to, bool narrows, int64_t count) {
  constexpr int64_t kGroup = 4;
  const auto* source = static_cast<const uint8_t*>(from);
  auto* target = static_cast<uint8_t*>(to);
  for (int64_t i = 0; i < count / kGroup; ++i) {
    if (narrows) {
      vst1_u8(target + 8 * i, vreinterpret_u8_f16(vcvt_f16_f32(vreinterpretq_f32_u8(vld1q_u8(source + 16 * i)))));
    } else {
      vst1q_u8(target + 16 * i, vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(source + 8 * i)))));
    }
  }
  return count / kGroup * kGroup;
}

bool has_byte_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

}  // namespace cntk::processor
