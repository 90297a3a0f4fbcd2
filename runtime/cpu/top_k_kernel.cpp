// Top-k selection by threshold: a vector scan skips all that can't enter the best so far.

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_copy.h"
#include "cpu/vector_indexing.h"
#include "ops/checks.h"
#include "ops/reductions.h"

namespace cntk::cpu {
namespace {

/// Beyond this, a heap is better than insertion.
constexpr int64_t kMostInserted = 64;

void best_of_row(const IndexingOps& ops, const float* row, int64_t length, int64_t k, float sign, float* values,
                 int64_t* positions) {
  if (k == 1) {
    *values = row[*positions = ops.best_of_row(row, length, sign)];
    return;
  }
  const auto insert = [&](int64_t position, int64_t place) {
    const float x = row[position];
    for (; place > 0 && x == x && !(x * sign <= values[place - 1] * sign);
         --place) {  // NOLINT(misc-redundant-expression): NaN is last
      values[place] = values[place - 1];
      positions[place] = positions[place - 1];
    }
    values[place] = x;
    positions[place] = position;
  };
  for (int64_t i = 0; i < k; ++i) insert(i, i);
  for (int64_t i = k; (i = ops.next_better(row, i, length, sign, values[k - 1])) < length; ++i) insert(i, k - 1);
}

constexpr int64_t kTurnedRows = 64;
constexpr int64_t kLongestTurned = 64;

/// Short rows are turned into columns, whose best are taken out one rank after another, with no branch.
void best_of_short_rows(const IndexingOps& ops, const float* rows, int64_t length, int64_t k, float sign, float* values,
                        int64_t* positions) {
  // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
  std::array<float, kLongestTurned * kTurnedRows> columns;
  std::array<float, kTurnedRows> best;
  std::array<int64_t, kTurnedRows> places;
  // NOLINTEND(cppcoreguidelines-pro-type-member-init)
  copy_ops().transpose(rows, length, columns.data(), kTurnedRows, kTurnedRows, length);
  for (int64_t rank = 0; rank < k; ++rank) {
    ops.best_of_columns(columns.data(), kTurnedRows, length, kTurnedRows, sign, best.data(), places.data());
    for (int64_t row = 0; row < kTurnedRows; ++row) {
      values[row * k + rank] = std::exchange(columns[places[row] * kTurnedRows + row], NAN);
      positions[row * k + rank] = places[row];
    }
  }
  // A row's own NaN can't be told from what was taken out.
  for (int64_t row = 0; row < kTurnedRows; ++row) {
    if (std::isnan(best[row]))
      best_of_row(ops, rows + row * length, length, k, sign, values + row * k, positions + row * k);
  }
}

class TopKKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    const AxisSplit x(call.in[0], call.attributes().integer("axis"));
    const int64_t k = call.attributes().integer("k");
    const float sign = call.attributes().flag("largest") ? 1 : -1;
    const IndexingOps& ops = indexing_ops();
    if (x.inner == 1) {
      const bool are_short =
          k > 0 && k <= std::min<int64_t>(x.extent, 8) && x.extent <= (k == 1 ? kLongestTurned / 2 : kLongestTurned);
      return {[=, &ops, &pool](const Buffers& buffers) {
        pool.for_ranges(x.outer, x.extent / 2 + k * 64, [&](int64_t begin, int64_t end) {
          for (int64_t row = begin, count = 0; row < end; row += count) {
            count = are_short && row + kTurnedRows <= end ? kTurnedRows : 1;
            (count > 1 ? best_of_short_rows : best_of_row)(ops, buffers.in<float>(0) + row * x.extent, x.extent, k,
                                                           sign, buffers.out<float>(0) + row * k,
                                                           buffers.out<int64_t>(1) + row * k);
          }
        });
      }};
    }
    if (k > 1 || x.extent > INT32_MAX) return {};
    return {[=, &ops, &pool](const Buffers& buffers) {
      pool.for_ranges(x.outer * x.inner, x.extent, [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end;) {
          const int64_t columns = std::min(x.inner - at % x.inner, end - at);
          ops.best_of_columns(buffers.in<float>(0) + at / x.inner * x.extent * x.inner + at % x.inner, x.inner,
                              x.extent, columns, sign, buffers.out<float>(0) + at, buffers.out<int64_t>(1) + at);
          at += columns;
        }
      });
    }};
  }
};

}  // namespace

bool accepts_top_k(const Node& node) {
  return node.is(op::top_k) && node.input(0).dtype() == DType::f32 && node.attributes().integer("k") <= kMostInserted;
}

std::unique_ptr<Kernel> compile_top_k(const Node& /*node*/) { return std::make_unique<TopKKernel>(); }

}  // namespace cntk::cpu
