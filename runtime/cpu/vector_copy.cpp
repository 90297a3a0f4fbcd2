// Strided copies, transposes, and the interleaving of a few planes.

#include "cpu/vector_copy.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_copy.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

void copy(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride)
    for_vectors(columns, [&](int64_t i, auto count) { store(load(from + i, count), to + i, count); });
}

void copy_alternate(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                    int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    int64_t i = 0;
    for (; i + kLanes < columns; i += kLanes)
      store(hn::ConcatEven(kTag, load(from + 2 * i + kLanes), load(from + 2 * i)), to + i);
    const int64_t left = 2 * (columns - i) - 1;
    const Vec upper = left > kLanes ? load(from + 2 * i + kLanes, left - kLanes) : all(0);
    store(hn::ConcatEven(kTag, upper, load(from + 2 * i, left)), to + i, columns - i);
  }
}

void broadcast(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride)
    for_vectors(columns, [&, x = all(*from)](int64_t i, auto count) { store(x, to + i, count); });
}

template <class T>
void transpose_plainly(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) to[column * to_stride + row] = from[row * from_stride + column];
  }
}

/// Calls work(position) for blocks that cover a length of at least one. The last may overlap the one before.
HWY_INLINE void for_blocks(int64_t length, int64_t block, const auto& work) {
  for (int64_t i = 0; i < length; i += block) work(std::min(i, length - block));
}

/// Two to four planes become the channels of pixels, or the other way round. False for any other transpose.
template <class T>
bool transpose_planes(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  constexpr hn::ScalableTag<T> kAll;
  constexpr int64_t kCount = hn::MaxLanes(kAll);
  if (rows >= 2 && rows <= 4 && to_stride == rows && columns >= kCount) {
    for_blocks(columns, kCount, [&](int64_t i) {
      const auto plane = [&](int64_t row) { return hn::LoadU(kAll, from + row * from_stride + i); };
      if (rows == 2) hn::StoreInterleaved2(plane(0), plane(1), kAll, to + 2 * i);
      if (rows == 3) hn::StoreInterleaved3(plane(0), plane(1), plane(2), kAll, to + 3 * i);
      if (rows == 4) hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), kAll, to + 4 * i);
    });
    return true;
  }
  if (columns < 2 || columns > 4 || from_stride != columns || rows < kCount) return false;
  for_blocks(rows, kCount, [&](int64_t i) {
    auto a = hn::Zero(kAll), b = a, c = a, d = a;
    if (columns == 2) hn::LoadInterleaved2(kAll, from + 2 * i, a, b);
    if (columns == 3) hn::LoadInterleaved3(kAll, from + 3 * i, a, b, c);
    if (columns == 4) hn::LoadInterleaved4(kAll, from + 4 * i, a, b, c, d);
    hn::StoreU(a, kAll, to + i);
    hn::StoreU(b, kAll, to + to_stride + i);
    if (columns > 2) hn::StoreU(c, kAll, to + 2 * to_stride + i);
    if (columns > 3) hn::StoreU(d, kAll, to + 3 * to_stride + i);
  });
  return true;
}

/// Four numbers from each of several places, `step` apart.
template <class D>
HWY_INLINE hn::Vec<D> load_fours(D tag, const float* from, int64_t step) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<D> kHalf;
    constexpr int64_t kFours = hn::MaxLanes(kHalf) / 4;
    return hn::Combine(tag, load_fours(kHalf, from + kFours * step, step), load_fours(kHalf, from, step));
  }
}

/// Shuffles are quick only within 128 bits, so the loads do the rest, and the stores are of whole vectors.
template <class D>
void transpose_blocks(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                      int64_t columns) {
  constexpr D kBlock;
  for_blocks(rows, hn::MaxLanes(kBlock), [&](int64_t row) {
    for_blocks(columns, 4, [&](int64_t column) {
      const auto line = [&](int64_t i) {
        return load_fours(kBlock, from + (row + i) * from_stride + column, 4 * from_stride);
      };
      const auto put = [&](int64_t i, auto even, auto odd) {
        hn::StoreU(hn::InterleaveLower(kBlock, even, odd), kBlock, to + (column + i) * to_stride + row);
        hn::StoreU(hn::InterleaveUpper(kBlock, even, odd), kBlock, to + (column + i + 1) * to_stride + row);
      };
      const auto a = line(0), b = line(1), c = line(2), d = line(3);
      put(0, hn::InterleaveLower(kBlock, a, c), hn::InterleaveLower(kBlock, b, d));
      put(2, hn::InterleaveUpper(kBlock, a, c), hn::InterleaveUpper(kBlock, b, d));
    });
  });
}

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  if (transpose_planes(from, from_stride, to, to_stride, rows, columns)) return;
  // NOLINTBEGIN(misc-redundant-expression): the last two are the same where vectors have 128 bits
  const auto how = std::min(rows, columns) < 4 ? transpose_plainly<float>
                   : rows < kLanes             ? transpose_blocks<hn::Full128<float>>
                                               : transpose_blocks<Tag>;
  // NOLINTEND(misc-redundant-expression)
  how(from, from_stride, to, to_stride, rows, columns);
}

void transpose_bytes(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  if (!transpose_planes(from, from_stride, to, to_stride, rows, columns))
    transpose_plainly(from, from_stride, to, to_stride, rows, columns);
}

}  // namespace

const CopyOps& target_copies() {
  static constexpr CopyOps kOps{copy, transpose, transpose_bytes, copy_alternate, broadcast};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_copies);

const CopyOps& copy_ops() { return HWY_DYNAMIC_DISPATCH(target_copies)(); }

}  // namespace cntk::cpu
#endif
