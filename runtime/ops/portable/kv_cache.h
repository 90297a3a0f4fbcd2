#pragma once

#include "ops/portable.h"

namespace cntk::portable {

/// Where one sequence of a call has its keys and values: in a block [part][sequence][head][capacity][width].
struct CacheRow {
  Long address, capacity, sequences, index;
  Long first;  ///< the column of the attention's mask that belongs to the cache's first row
  Long start;  ///< the row of the first new token; negative if the graph gives it
  Long end;    ///< attention reads the rows before this one

  /// `place` is how many elements a token has in the parts before this one.
  template <class T>
  CNTK_FN T* head_of(Long place, Long heads, Long head, Long width) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the table is a tensor
    return reinterpret_cast<T*>(address) + (place * sequences + (index * heads + head) * width) * capacity;
  }
};

struct CacheTable {
  Long count, stops_at_new_rows;

  CNTK_FN void operator()(Index i, const auto* given, const auto* starts, auto* out) const {
    CacheRow row = reinterpret_cast<const CacheRow*>(given)[i];
    if (row.start < 0) row.start = starts[i];
    if (stops_at_new_rows != 0 && row.start + count < row.end) row.end = row.start + count;
    reinterpret_cast<CacheRow*>(out)[i] = row;
  }
};

/// An item is a run of one head of a token: of its queries, its keys or its values.
struct CacheAppend {
  static constexpr int kRun = 8;

  struct Operand {
    Long heads, width, column, row_stride;
  };

  Operand query, key, value;
  Long tokens, runs;
  Long angles, angle_batch_stride, angle_row_stride;  ///< no angles, no rotation
  Long is_interleaved;

  template <class Stored>
  CNTK_FN void operator()(Index i, const auto* table, const auto* places, const auto* q, const auto* k, const auto* v,
                          const auto* cosines, const auto* sines, Stored* out) const {
    const auto all_heads = Index(query.heads + 2 * key.heads);
    const Index line = i / Index(runs);
    const Index frame = line / all_heads;
    const Index sample = frame / Index(tokens);
    const Index token = frame - sample * Index(tokens);
    const Index head = line - frame * all_heads - Index(query.heads);
    const int first = int(i - line * Index(runs)) * kRun;
    const Long angle_row = sample * angle_batch_stride + token * angle_row_stride;
    const auto move = [&](const auto* from, const Operand& own, Long own_head, bool turns, Stored* to) {
      from += frame * own.row_stride + own.column + own_head * own.width;
      move_run(from, to, first, int(own.width), turns, cosines + angle_row, sines + angle_row);
    };
    if (head < 0)
      return move(q, query, head + query.heads, angles > 0,
                  out + (frame * query.heads + head + query.heads) * query.width);

    const CacheRow row = reinterpret_cast<const CacheRow*>(table)[sample];
    // An index that is out of range fails the run, but does not stop it at once.
    if (row.start < 0 || row.start >= row.capacity - token) return;
    const auto place = [&](int part, const Operand& own, Long own_head) {
      return row.template head_of<Stored>(places[part], own.heads, own_head, own.width) +
             (row.start + token) * own.width;
    };
    if (head < key.heads) return move(k, key, head, angles > 0, place(0, key, head));
    move(v, value, head - key.heads, false, place(1, value, head - key.heads));
  }

 private:
  /// All loads come before the first store, so that a GPU waits for them only once.
  CNTK_FN void move_run(const auto* from, auto* to, int first, int width, bool turns, const auto* cosines,
                        const auto* sines) const {
    float run[kRun];  // NOLINT(modernize-avoid-c-arrays): device code has no standard library
    for (int j = 0; j < kRun; ++j) run[j] = widen(from[first + j < width ? first + j : 0]);
    for (int j = 0; turns && j < kRun; ++j) {
      const int own = first + j < width ? first + j : 0;
      const bool is_second = is_interleaved != 0 ? own % 2 != 0 : own >= width / 2;
      const int distance = is_interleaved != 0 ? 1 : width / 2;
      const int angle = angles == width ? own : is_interleaved != 0 ? own / 2 : is_second ? own - distance : own;
      const float turned = widen(from[is_second ? own - distance : own + distance]) * widen(sines[angle]);
      run[j] = run[j] * widen(cosines[angle]) + (is_second ? turned : -turned);
    }
    for (int j = 0; j < kRun; ++j) {
      if (first + j < width) store(to + first + j, run[j]);
    }
  }
};

}  // namespace cntk::portable
