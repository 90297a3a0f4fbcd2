#include "distributed/sign_bits.h"

#include <algorithm>
#include <array>

#include "ops/portable.h"

namespace cntk::distributed {
namespace {

constexpr int kRowsInAWord = 8;
/// Loops over so many columns, in arrays of their own, are ones that the compiler makes vector code of.
constexpr int64_t kRun = 64;

/// Calls work(first, count) for runs of columns. Each count but the last is a constant.
void for_runs(int64_t width, const auto& work) {
  int64_t first = 0;
  for (; first + kRun <= width; first += kRun) work(first, std::integral_constant<int64_t, kRun>{});
  if (first < width) work(first, width - first);
}

/// An item is a row of words.
struct PackSigns {
  int64_t rows, width;

  void operator()(int64_t group, const float* matrix, uint8_t* words, float* levels) const {
    const int64_t first_row = group * kRowsInAWord;
    const int64_t present = std::clamp<int64_t>(rows - first_row, 0, kRowsInAWord);
    std::fill_n(levels + 2 * first_row, 2 * kRowsInAWord, 0.0F);
    for (int64_t row = first_row; row < first_row + present; ++row) find_levels(matrix + row * width, levels + 2 * row);
    for_runs(width, [&](int64_t first, auto count) {
      std::array<int32_t, kRun> bits{};
      for (int64_t row = 0; row < present; ++row) {
        const float* x = matrix + (first_row + row) * width + first;
        const int32_t bit = 1 << row;
        for (int64_t i = 0; i < count; ++i) bits[i] |= bit & -static_cast<int32_t>(x[i] >= 0);
      }
      uint8_t* to = words + group * width + first;
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<uint8_t>(bits[i]);
    });
  }

  void find_levels(const float* row, float* levels) const {
    std::array<float, kRun> sums{};
    std::array<float, kRun> sizes{};
    std::array<int32_t, kRun> highs{};
    for_runs(width, [&](int64_t first, auto count) {
      for (int64_t i = 0; i < count; ++i) {
        const float x = row[first + i];
        sums[i] += x;
        sizes[i] += std::abs(x);
        highs[i] += x >= 0 ? 1 : 0;
      }
    });
    double sum = 0;
    double size = 0;
    int64_t high_count = 0;
    for (int64_t i = 0; i < std::min(width, kRun); ++i) {
      sum += sums[i];
      size += sizes[i];
      high_count += highs[i];
    }
    const auto mean = [](double twice, int64_t count) {
      return twice / 2 / static_cast<double>(std::max<int64_t>(count, 1));
    };
    const double low = mean(sum - size, width - high_count);
    levels[0] = static_cast<float>(low);
    levels[1] = static_cast<float>(mean(sum + size, high_count) - low);
  }
};

/// An item is a row of the sum.
struct AddUpSigns {
  int64_t terms, rows, width;

  void operator()(int64_t row, const uint8_t* words, const float* levels, float* sum) const {
    const int32_t bit = 1 << (row % kRowsInAWord);
    for_runs(width, [&](int64_t first, auto count) {
      std::array<float, kRun> sums{};
      for (int64_t place = row; place < terms * rows; place += rows) {
        const uint8_t* word = words + place / kRowsInAWord * width + first;
        const float low = levels[2 * place];
        const float high = low + levels[2 * place + 1];
        for (int64_t i = 0; i < count; ++i) sums[i] += (word[i] & bit) != 0 ? high : low;
      }
      std::copy_n(sums.begin(), int64_t{count}, sum + row * width + first);
    });
  }
};

const Operation kPackSigns{
    .name = "PackSigns",
    .summary = "A bit for each element's sign, and the two levels of each row",
    .attributes = "rows",
    .infer =
        [](const Attributes& attributes, const Types& in) {
          const int64_t rows = attributes.integer("rows");
          return Types{{DType::u8, {rows / kRowsInAWord, in.at(0).shape.at(1)}}, {DType::f32, {rows, 2}}};
        },
    .portable =
        [](const Call& call) {
          return make_portable<const float, uint8_t, float>("PackSigns", PackSigns{call.in[0][0], call.in[0][1]},
                                                            call.out[0][0], 4 * call.in[0][1] * kRowsInAWord);
        }};

const Operation kAddUpSigns{.name = "AddUpSigns",
                            .summary = "The sum of the matrices that bits and levels stand for",
                            .attributes = "",
                            .infer =
                                [](const Attributes& /*attributes*/, const Types& in) {
                                  return Types{{DType::f32, {in.at(0).shape.at(1) * kRowsInAWord, in[0].shape.at(2)}}};
                                },
                            .portable =
                                [](const Call& call) {
                                  const AddUpSigns kernel{call.in[0][0], call.out[0][0], call.out[0][1]};
                                  return make_portable<const uint8_t, const float, float>(
                                      "AddUpSigns", kernel, kernel.rows, 4 * kernel.terms * kernel.width);
                                }};

}  // namespace

Quantizer::Packed pack_signs(const Value& matrix, int64_t rows) {
  const Values packed = apply_all(kPackSigns, {matrix}, {{"rows", rows}});
  return {packed[0], packed[1]};
}

Value add_up_signs(const Quantizer::Packed& packed) { return apply(kAddUpSigns, {packed.words, packed.levels}); }

}  // namespace cntk::distributed
