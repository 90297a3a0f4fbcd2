#pragma once

// What the host passes to kernels. It compiles this file, and so does NVRTC, ahead of every kernel. Where a structure
// is a template, the host gives void for the types of the elements.

#include <cstdint>

// NOLINTBEGIN(modernize-avoid-c-arrays): device code has no standard library
namespace cntk::cuda {

/// What a kernel leaves for the host when an index is out of range.
struct Fault {
  const char* node;  ///< null while all is well
  int64_t index, extent;
};

struct IndexCheck {
  int64_t count, extent;
  int64_t wrap;  ///< what is added to a negative index
  const char* node;
};

// fetch.cuh, copy.cuh, copy_all.cuh, copy_matrices.cuh, fill.cuh, pad_matrix.cuh

struct Fetch {
  void* to;
  const void* from;
  int64_t words;
};

struct PlainCopy {
  void* to;
  const void* from;
  int64_t count, unit;  ///< of 1, 4 or 16 bytes
};

struct Copies {
  using Piece = Fetch;
  static constexpr int kMost = 160;  ///< that fit in a launch's 4 KB
  Piece pieces[kMost];
};

struct MatrixCopies {
  static constexpr int kFloat32 = 0, kFloat16 = 1, kBfloat16 = 2;
  struct Piece {
    void* to;
    const void* from;  ///< null for zeros
    int64_t to_stride, from_stride, rows, columns;
    int to_type, from_type;
  };
  static constexpr int kMost = 72;  ///< that fit in a launch's 4 KB
  Piece pieces[kMost];
  int blocks_each;
};

struct Fill {
  void* to;
  unsigned word;
  int64_t runs;  ///< of 16 bytes
};

struct PaddedMatrix {
  void* to;
  const void* from;
  int rows, columns;
  int runs_across, runs;  ///< of four elements, in the larger matrix
};

// rows.cuh

struct RowSizes {
  int64_t rows, width;
  double epsilon;
};

// columns.cuh

constexpr int kColumnThreads = 256;
constexpr int kMostColumnOperands = 4;

template <class Y, class Center, class Real, class Mapped>
struct ColumnArguments {
  const void* operands[kMostColumnOperands];
  const Y* y;
  const Center* centers;
  Real* first;
  Real* second;
  Mapped* mapped;
  Real* partial;  ///< [matrices * columns, 2, stripes]
  int64_t rows;
  int matrices, columns, stripes;
  int across;  ///< how many threads of a block share a row: a power of two, up to a warp
};

// flash_attention.cuh

struct AttentionArguments {
  struct Rows {
    int64_t offset, batch_stride, head_stride, row_stride;

    int64_t at(int64_t sample, int64_t head, int64_t row) const {
      return offset + sample * batch_stride + head * head_stride + row * row_stride;
    }
  };

  int64_t batch, heads, key_heads, queries, keys;
  Rows query, key, value, mask, result;
  float scale, tanh_scale, hidden;
  int zero_if_masked, zero_if_nan;
  unsigned key_tiles;  ///< of the mask, for flash_attention_long.cuh
};

// depthwise.cuh

template <class T, class Real>
struct DepthwiseArguments {
  const T* x;
  const T* weights;  ///< [taps, channels]
  const Real* bias;
  const T* residual;  ///< may be null
  T* out;
  int64_t items;
  int height, width, result_height, result_width, top, left;
};

// gemm_mma.cuh, gemm_sm90_tma.cuh, pack_weights.cuh

/// A line is an image of one row.
struct WindowAxis {
  int size = 1, positions = 1, taps = 1, stride = 1, dilation = 1, start = 0;
};

/// Divides numbers below 2^31.
struct Divisor {
  unsigned size, factor, shift;

  int quotient(unsigned number) const { return static_cast<int>(uint64_t{number} * factor >> shift); }
  int remainder(unsigned number) const { return static_cast<int>(number - quotient(number) * size); }
};

template <class Half, class Residual, class Result>
struct MmaArguments {
  const Half* inputs;
  const void* weights;  ///< by group, step, eight columns and lane
  const float* bias;
  const Residual* residual;  ///< may be null
  Result* out;
  int rows, columns, depth;
  WindowAxis across, down;
  Divisor tiles_across, channels, taps_across, positions_across, positions_down;
};

struct WeightPacking {
  void* to;
  const void* from;
  int size, columns, taps, channels;
  int pitch;  ///< the inputs of a tap, with those that have no channel
  int first, column_stride, tap_stride, channel_stride;
};

/// Tells Hopper's copy engine how to bring a box of elements into shared memory.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

template <class Stored>
struct TmaArguments {
  TensorMap inputs, weights;
  const float* bias;
  const Stored* residual;  ///< may be null
  Stored* out;
  int rows, columns, channel_blocks, has_windows;
  WindowAxis across, down;
};

// gemm_skinny.cuh, widen_blocks.cuh

template <class X, class Residual, class Result>
struct SkinnyArguments {
  struct Matrix {
    const void* weights;
    const float *bias, *scales, *zeros;
  };

  const X* x;
  Matrix matrices[2];
  const float *scale, *shift;  ///< of the normalisation
  const Residual* residual;    ///< may be null
  Result* out;
  int rows;
  float epsilon;
};

struct BlockWidening {
  void* to;
  const unsigned* codes;
  const float *scales, *zeros;
  int depth, columns, bits, block, has_zeros;
};

// persistent_rnn.cuh, and the kernel that packs fed weights for it

constexpr int kCellWarps = 8;
constexpr int kCellTile = 16;

struct CellSchedule {
  const int64_t* offsets;
  const int64_t* order;
  const void* weights;
  const float* constants;
  char* mail;   ///< for each sequence, a row for the initial state and one for each step
  float* kept;  ///< for each sequence, the state that a thread reads back itself
  int batch, teams;
};

/// Where a block of 16 by 16 weights comes from. Beyond `rows` and `columns` it is zero.
struct WeightPiece {
  int64_t is_fed, matrix, offset, row_stride, column_stride, rows, columns;
};

template <class Weight>
struct PiecePacking {
  const WeightPiece* pieces;
  const Weight* known;
  Weight* packed;
};

// engine_trial.cuh

template <class T>
struct TrialFill {
  T* to;
  int64_t count, period;
  int64_t nan_at, infinity_at;  ///< within each period; -1 for none
  unsigned seed;
  float scale;
};

struct TrialDifferences {
  float largest_error, largest_expected;
  int has_misplaced;  ///< whether NaN or an infinity is in only one of the two
};

template <class T, class Real>
struct TrialComparison {
  const T* found;
  const Real* expected;      ///< one period, before the factor and the epilogue
  const T *bias, *residual;  ///< either may be null
  TrialDifferences* differences;
  int64_t count, period, channels;
  double factor;
  int rectifies;
};

}  // namespace cntk::cuda
// NOLINTEND(modernize-avoid-c-arrays)
