#include "formats/plan/aegis.h"

#include <climits>
#include <cstring>

// All that matters of a processor is whether it has instructions for AES.
#define HWY_DISABLED_TARGETS                                                                                  \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_SCALAR)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "formats/plan/aegis.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cntk::plan::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Bytes = hn::Full128<uint8_t>;
using Block = hn::Vec<Bytes>;

HWY_INLINE Block block_at(const void* bytes) { return hn::LoadU(Bytes(), static_cast<const uint8_t*>(bytes)); }

// Without those instructions a round is kilobytes of code.
#if HWY_TARGET == HWY_SSE2
HWY_NOINLINE
#endif
Block aes_round(Block state, Block key) { return hn::AESRound(state, key); }

struct State {
  HWY_INLINE void update(Block first, Block second) {
    *this = {aes_round(s7, hn::Xor(s0, first)),  aes_round(s0, s1), aes_round(s1, s2), aes_round(s2, s3),
             aes_round(s3, hn::Xor(s4, second)), aes_round(s4, s5), aes_round(s5, s6), aes_round(s6, s7)};
  }

  Block s0, s1, s2, s3, s4, s5, s6, s7;
};

AesBlock mac(const AesBlock& key_bytes, const AesBlock& nonce_bytes, std::string_view bytes) {
  constexpr AesBlock kFirst{0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 121, 98};
  constexpr AesBlock kSecond{219, 61, 24, 85, 109, 194, 47, 241, 32, 17, 49, 66, 115, 181, 40, 221};
  constexpr size_t kBlock = sizeof(AesBlock);
  const Block key = block_at(key_bytes.data());
  const Block nonce = block_at(nonce_bytes.data());
  const Block c0 = block_at(kFirst.data());
  const Block c1 = block_at(kSecond.data());
  State state{hn::Xor(key, nonce), c1, c0, c1, hn::Xor(key, nonce), hn::Xor(key, c0), hn::Xor(key, c1),
              hn::Xor(key, c0)};
  for (int round = 0; round < 10; ++round) state.update(nonce, key);

  const std::array<uint64_t, 2> bits{bytes.size() * CHAR_BIT, kBlock * CHAR_BIT};
  for (; bytes.size() >= 2 * kBlock; bytes.remove_prefix(2 * kBlock))
    state.update(block_at(bytes.data()), block_at(bytes.data() + kBlock));
  if (!bytes.empty()) {
    std::array<char, 2 * kBlock> padded{};
    bytes.copy(padded.data(), bytes.size());
    state.update(block_at(padded.data()), block_at(padded.data() + kBlock));
  }

  const Block last = hn::Xor(state.s2, block_at(bits.data()));
  for (int round = 0; round < 7; ++round) state.update(last, last);
  AesBlock tag{};
  hn::StoreU(hn::Xor3(hn::Xor3(state.s0, state.s1, state.s2), hn::Xor3(state.s3, state.s4, state.s5), state.s6),
             Bytes(), tag.data());
  return tag;
}

}  // namespace
}  // namespace cntk::plan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::plan {

HWY_EXPORT(mac);

AesBlock aegis_mac(const AesBlock& key, const AesBlock& nonce, std::string_view bytes) {
  return HWY_DYNAMIC_DISPATCH(mac)(key, nonce, bytes);
}

}  // namespace cntk::plan
#endif
