#include "data/formats/dense_numbers.h"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace cntk::data {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::string_view kBlanks = " \t";
constexpr int kLanes = 16;
constexpr size_t kBlock = 64;
constexpr size_t kPiece = 16 * kBlock;
constexpr hn::Full128<uint8_t> kBytes;
using Bytes = hn::Vec128<uint8_t>;

Bytes load(const char* text) { return hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(text)); }

/// All ones in the first `count` lanes.
Bytes first_lanes(int count) {
  static constexpr std::array<uint64_t, 4> kWindow{~uint64_t{0}, ~uint64_t{0}, 0, 0};
  return load(reinterpret_cast<const char*>(kWindow.data()) + kLanes - count);
}

uint64_t blanks_in_block(const char* text) {
  uint64_t bits = 0;
  for (size_t i = 0; i < kBlock; i += kLanes) {
    const Bytes bytes = load(text + i);
    bits |= hn::BitsFromMask(kBytes, hn::Or(bytes == hn::Set(kBytes, ' '), bytes == hn::Set(kBytes, '\t'))) << i;
  }
  return bits;
}

/// Joins digits into pairs, fours and then eights: the first eight in the low half.
HWY_INLINE uint64_t eights_of(Bytes digits) {
  constexpr hn::Full128<uint16_t> kPairs;
  constexpr hn::Full128<int16_t> kShorts;
  constexpr hn::Full128<int32_t> kInts;
  const auto join = [&](auto halves, int32_t scale) {
    return hn::WidenMulPairwiseAdd(kInts, halves, hn::BitCast(kShorts, hn::Set(kInts, 0x10000 + scale)));
  };
  const auto pairs = hn::ShiftRight<8>(hn::BitCast(kPairs, digits) * hn::Set(kPairs, 10 * 256 + 1));
  const auto fours = join(hn::BitCast(kShorts, pairs), 100);
  return hn::GetLane(hn::BitCast(hn::Full128<uint64_t>(), join(hn::OrderedDemote2To(kShorts, fours, fours), 10000)));
}

/// A number's digits, and the signed power of ten to divide them by. That is NaN for any other word.
struct Decimal {
  uint64_t eights;
  double divisor;
};

/// Takes a word of at most 15 digits and points, after any minus sign. It loads the 17 bytes before `end`.
HWY_INLINE Decimal decimal_at(const char* begin, const char* end) {
  // By the lane of the point; the last is for none.
  static constexpr std::array kPowers{1e15, 1e14, 1e13, 1e12, 1e11, 1e10, 1e9, 1e8, 1e7,
                                      1e6,  1e5,  1e4,  1e3,  1e2,  1e1,  1e0, 1e0};
  static constexpr std::array kSigns{1.0, -1.0};
  const int negative = *begin == '-';
  const auto first = static_cast<int>(kLanes - (end - begin) + negative);
  if (first < 1) return {0, NAN};
  const Bytes zero = hn::Set(kBytes, '0');
  const Bytes digits = load(end - kLanes) - zero;
  const uint64_t others = hn::BitsFromMask(kBytes, digits > hn::Set(kBytes, 9)) >> first << first;
  const int point = std::countr_zero(others | 1U << kLanes);
  const int has_point = others != 0;
  if (others != (uint64_t{end[point - kLanes] == '.'} << point) || first + has_point == kLanes) return {0, NAN};
  const Bytes joined =
      hn::BitwiseIfThenElse(first_lanes((point + 1) * has_point), load(end - kLanes - 1) - zero, digits);
  return {eights_of(hn::AndNot(first_lanes(first + has_point), joined)), kPowers[point] * kSigns[negative]};
}

/// Both operands are exact, so one division rounds correctly. False if the result can't be used.
template <class T>
HWY_INLINE bool divide(const Decimal& decimal, T& value) {
  const auto whole = static_cast<int64_t>((decimal.eights & UINT32_MAX) * 100'000'000 + (decimal.eights >> 32U));
  const double quotient = static_cast<double>(whole) / decimal.divisor;
  value = static_cast<T>(quotient);
  // Rounding again to float could go the wrong way from halfway between two of them.
  constexpr uint64_t kHalfway = uint64_t{1} << 28U;
  return !std::isnan(quotient) &&
         (std::is_same_v<T, double> || std::bit_cast<uint64_t>(quotient) % (2 * kHalfway) != kHalfway);
}

/// Writes where each word begins and ends, and returns the number of words. A block of blanks must follow the text.
size_t find_words(std::string_view text, uint16_t* edges) {
  uint16_t* next = edges;
  uint64_t follows_blank = 1;
  for (size_t block = 0; block <= text.size(); block += kBlock) {
    const uint64_t blanks = blanks_in_block(text.data() + block);
    for (uint64_t changes = blanks ^ (blanks << 1U | follows_blank); changes != 0; changes &= changes - 1)
      *next++ = block + std::countr_zero(changes);
    follows_blank = blanks >> (kBlock - 1);
  }
  return (next - edges) / 2;
}

}  // namespace

// Each step is a loop of its own, so that the processor can work on many words at once.
template <class T>
void read_dense_numbers(std::string_view text, std::vector<T>& values,
                        const std::function<T(const char*)>& read_other) {
  // The text is copied a piece at a time, with room around it, so that no load needs a bounds check.
  std::array<char, kBlock + kPiece + kBlock> padded;
  std::array<uint16_t, kPiece> edges;
  std::array<Decimal, kPiece / 2> decimals;
  char* const piece = padded.data() + kBlock;
  std::fill_n(padded.data(), kBlock, ' ');
  while (!text.empty()) {
    const size_t size = text.size() <= kPiece ? text.size() : text.find_last_of(kBlanks, kPiece - 1) + 1;
    if (size == 0) {  // One word fills the piece.
      values.push_back(read_other(text.data()));
      text.remove_prefix(std::min(text.find_first_of(kBlanks), text.size()));
      continue;
    }
    std::fill_n(piece + text.copy(piece, size), kBlock, ' ');
    const size_t count = find_words({piece, size}, edges.data());
    for (size_t i = 0; i < count; ++i) decimals[i] = decimal_at(piece + edges[2 * i], piece + edges[2 * i + 1]);
    values.resize(values.size() + count);
    T* const found = values.data() + values.size() - count;
    for (size_t i = 0; i < count; ++i) {
      if (!divide(decimals[i], found[i])) found[i] = read_other(text.data() + edges[2 * i]);
    }
    text.remove_prefix(size);
  }
}

template void read_dense_numbers(std::string_view, std::vector<float>&, const std::function<float(const char*)>&);
template void read_dense_numbers(std::string_view, std::vector<double>&, const std::function<double(const char*)>&);

}  // namespace cntk::data
