// Fused elementwise code over strided views, and blocked transposes.

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/element_size.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/typed_loops.h"
#include "cpu/vector_copy.h"
#include "cpu/vector_epilogue.h"
#include "cpu/vector_program.h"
#include "ops/elementwise.h"
#include "ops/strided_map.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kRun = VectorProgram::kRun;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kFetchedAhead = 1 << 15;

/// A block of the last two axes of a view.
struct Block {
  void* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;

  Block transposed() const { return {data, dtype, column_stride, row_stride}; }
  bool is_contiguous(int64_t rows, int64_t columns) const {
    return column_stride == 1 && (rows == 1 || row_stride == columns);
  }
};

template <class T>
void copy_elements(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  const auto* source = static_cast<const T*>(from.data);
  auto* target = static_cast<T*>(to.data);
  const auto [from_stride, to_stride] = std::pair(from.column_stride, to.column_stride);
  const bool transposes = to_stride == 1 && from.row_stride == 1 && from_stride > 1;
  if (!transposes && columns < 4 && rows > columns)
    return copy_elements<T>(from.transposed(), to.transposed(), columns, rows);
  if constexpr (sizeof(T) == 1) {
    if (transposes) return copy_ops().transpose_bytes(source, from_stride, target, to.row_stride, columns, rows);
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    const CopyOps& ops = copy_ops();
    const auto* floats = static_cast<const float*>(from.data);
    auto* results = static_cast<float*>(to.data);
    if (transposes) return ops.transpose(floats, from_stride, results, to.row_stride, columns, rows);
    if (to_stride == 1 && from_stride >= 0 && from_stride <= 2) {
      const std::array moves{ops.broadcast, ops.copy, ops.copy_alternate};
      return moves[from_stride](floats, from.row_stride, results, to.row_stride, rows, columns);
    }
  }
  if (columns < 8 && rows > columns) return copy_elements<T>(from.transposed(), to.transposed(), columns, rows);
  for (int64_t row = 0; row < rows; ++row, source += from.row_stride, target += to.row_stride) {
    if (to_stride == 1 && from_stride == 0) {
      std::fill_n(target, columns, *source);
    } else if (to_stride == 1 && from_stride == 1) {
      std::copy_n(source, columns, target);
    } else {
      for (int64_t column = 0; column < columns; ++column) target[column * to_stride] = source[column * from_stride];
    }
  }
}

/// If their types differ, one of the blocks has halves, and the other floats.
void copy_block(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  if (rows > 1 && from.is_contiguous(rows, columns) && to.is_contiguous(rows, columns))
    return copy_block(from, to, 1, rows * columns);
  if (from.dtype == to.dtype)
    return for_element_size(to.dtype, [&]<class T>(T) { copy_elements<T>(from, to, rows, columns); });
  if (columns < 8 && rows > columns) return copy_block(from.transposed(), to.transposed(), columns, rows);
  const bool are_runs = from.column_stride == 1 && to.column_stride == 1;
  const auto from_size = static_cast<int64_t>(size_of(from.dtype));
  const auto to_size = static_cast<int64_t>(size_of(to.dtype));
  for (int64_t row = 0; row < rows; ++row) {
    const void* source = static_cast<const std::byte*>(from.data) + row * from.row_stride * from_size;
    void* target = static_cast<std::byte*>(to.data) + row * to.row_stride * to_size;
    if (are_runs && to.dtype == DType::bf16) {
      epilogue_ops().narrow(static_cast<const float*>(source), static_cast<uint16_t*>(target), 1, columns, columns);
    } else {
      convert(source, from.dtype, from.column_stride, target, to.dtype, to.column_stride, columns);
    }
  }
}

bool only_copies(const StridedMap& map) {
  return map.code.is_copy() && map.views.size() == 2 && map.views[0].dtype == map.views[1].dtype;
}

VectorProgram program_of(const StridedMap& map) {
  std::vector<DType> operands;
  for (const View& view : std::span(map.views).first(map.input_count())) operands.push_back(view.dtype);
  return {only_copies(map) ? Expression{} : map.code, operands};
}

bool skips_elements(const View& view) { return std::abs(view.strides.back()) > 1; }

/// The axis that is best taken as that of the rows: where a view transposes, the one along which it is contiguous; and
/// where a matrix of the last two would be tiny, a longer one.
int64_t row_axis_of(const StridedMap& map) {
  const int64_t given = std::ssize(map.extents) - 2;
  if (const auto turned = std::ranges::find_if(map.views, skips_elements); turned != map.views.end())
    return std::min(std::ranges::find(turned->strides, 1) - turned->strides.begin(), given);
  const bool is_tiny = given > 0 && map.extents[given] * map.extents.back() <= kRun / 2;
  return is_tiny && map.extents[given - 1] > 2 * map.extents[given] ? given - 1 : given;
}

StridedMap with_best_rows(StridedMap map) {
  const auto move_back = [axis = row_axis_of(map)](Ints& values) {
    std::rotate(values.begin() + axis, values.begin() + axis + 1, values.end() - 1);
  };
  move_back(map.extents);
  for (View& view : map.views) move_back(view.strides);
  return map;
}

/// Runs a map tile by tile. A tile is a run of one row, or several short rows; a view that is not contiguous over it,
/// or holds halves, goes through a register.
class TiledMap {
 public:
  explicit TiledMap(StridedMap map)
      : map_(with_best_rows(std::move(map))),
        program_(program_of(map_)),
        only_copies_(only_copies(map_)),
        width_(map_.extents.back()),
        height_(map_.extents.end()[-2]) {
    // A copy needs no registers.
    const int64_t area = only_copies_ ? 8 * kRun : program_.longest();
    // A transposing view uses each cache line for several rows, so its tiles are closer to square.
    const bool transposes = std::ranges::any_of(
        map_.views, [](const View& view) { return skips_elements(view) && view.strides.end()[-2] == 1; });
    const int64_t side = only_copies_ ? 64 : 32;
    tile_columns_ = std::min(width_, transposes ? std::max(side, area / height_ / side * side) : area);
    // Long rows are better read where they lie than copied side by side.
    const bool joins_rows =
        only_copies_ || tile_columns_ < kRun / 4 ||
        std::ranges::all_of(
            map_.views,
            [&](const View& view) {
              return view.strides.back() != 1 || view.strides.end()[-2] == 0 || view.strides.end()[-2] == tile_columns_;
            });
    tile_rows_ = joins_rows ? std::min(height_, area / tile_columns_) : 1;
    if (constexpr int64_t kLine = 16; transposes && tile_rows_ > kLine && tile_rows_ < height_)
      tile_rows_ -= tile_rows_ % kLine;
    across_ = ceil_div(width_, tile_columns_);
    down_ = ceil_div(height_, tile_rows_);
  }

  int members(const ThreadPool& pool) const { return pool.members_for(map_.size * std::ssize(map_.code.code) / 4); }
  size_t scratch_bytes() const {
    return (program_.register_floats() + map_.views.size() * program_.run_floats()) * sizeof(float);
  }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    const int64_t tiles = map_.size / width_ / height_ * down_ * across_;
    const int members = this->members(pool);
    pool.run(members, [&](int member) {
      run_tiles(tiles * member / members, tiles * (member + 1) / members, buffers, pool.scratch_of<float>(member));
    });
  }

 private:
  /// What a view's register holds. A broadcast operand is the same for many tiles.
  struct Staged {
    const void* data;
    int64_t rows, columns;
  };

  /// A view, in one matrix of the last two axes.
  struct Cursor {
    Block at(int64_t row, int64_t column) const {
      Block block = matrix;
      block.data =
          static_cast<std::byte*>(block.data) + (row * block.row_stride + column * block.column_stride) * bytes;
      return block;
    }

    Block matrix;
    int64_t bytes;
    Staged staged;
    const char* next;  ///< what the next tile will probably want, if that is worth fetching
  };

  void run_tiles(int64_t tile, int64_t end, const Buffers& buffers, float* scratch) const {
    VectorProgram::Places places;
    program_.start(places, scratch + map_.views.size() * program_.run_floats(), tile_rows_ * tile_columns_);
    std::array<Cursor, VectorProgram::kMaxPlaces> all;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const std::span cursors(all.data(), map_.views.size());
    for (size_t i = 0; i < cursors.size(); ++i) {
      const View& view = map_.views[i];
      cursors[i] = {{nullptr, view.dtype, view.strides.end()[-2], view.strides.back()},
                    static_cast<int64_t>(size_of(view.dtype))};
    }
    int64_t column = tile % across_ * tile_columns_;
    int64_t row = tile / across_ % down_ * tile_rows_;
    for (int64_t matrix = tile / across_ / down_; tile < end; ++matrix, row = 0) {
      for (size_t i = 0; i < cursors.size(); ++i) {
        cursors[i].matrix.data = static_cast<std::byte*>(buffers.pointers[map_.views[i].buffer]) +
                                 map_.row_offset(map_.views[i], matrix * height_) * cursors[i].bytes;
      }
      for (; row < height_ && tile < end; row += tile_rows_, column = 0) {
        for (; column < width_ && tile < end; column += tile_columns_, ++tile)
          run_tile(cursors, row, column, places, scratch);
      }
    }
  }

  void run_tile(std::span<Cursor> cursors, int64_t row, int64_t column, VectorProgram::Places& places,
                float* staging) const {
    const int64_t rows = std::min(tile_rows_, height_ - row);
    const int64_t columns = std::min(tile_columns_, width_ - column);
    if (only_copies_) return copy_block(cursors[0].at(row, column), cursors[1].at(row, column), rows, columns);
    const auto register_of = [&](size_t i) {
      return Block{staging + i * program_.run_floats(), computed_as(cursors[i].matrix.dtype), columns, 1};
    };
    const size_t inputs = map_.input_count();
    for (size_t i = 0; i < cursors.size(); ++i) {
      const Block block = cursors[i].at(row, column);
      const bool in_place = !is_half(block.dtype) && block.is_contiguous(rows, columns);
      places[i] = static_cast<float*>(in_place ? block.data : register_of(i).data);
      cursors[i].next = in_place && (block.row_stride != 0 || height_ == 1)
                            ? static_cast<const char*>(block.data) + rows * columns * cursors[i].bytes
                            : nullptr;
      Staged& staged = cursors[i].staged;
      if (in_place || i >= inputs || (staged.data == block.data && staged.rows >= rows && staged.columns == columns))
        continue;
      staged = {block.data, rows, columns};
      copy_block(block, register_of(i), rows, columns);
    }
    run_program(cursors, places, rows * columns);
    for (size_t i = inputs; i < cursors.size(); ++i) {
      if (places[i] == register_of(i).data) copy_block(register_of(i), cursors[i].at(row, column), rows, columns);
    }
  }

  /// The program passes over one view at a time, which gives the processor's own fetching no stream to follow. So each
  /// step fetches a share of the next tile, and memory is busy while the others compute.
  void run_program(std::span<const Cursor> cursors, const VectorProgram::Places& places, int64_t count) const {
    const int64_t steps = program_.step_count();
    if (steps < 2 || map_.size <= kFetchedAhead) return program_.run(places, count);
    for (int64_t step = 0; step < steps; ++step) {
      for (const Cursor& cursor : cursors) {
        for (int64_t k = step * kCacheLine; cursor.next != nullptr && k < count * cursor.bytes; k += steps * kCacheLine)
          __builtin_prefetch(cursor.next + k, 0, 3);
      }
      program_.run_step(step, places, count);
    }
  }

  StridedMap map_;
  VectorProgram program_;
  bool only_copies_;
  int64_t width_, height_, tile_rows_, tile_columns_, across_, down_;
};

/// Arithmetic on one tensor of bytes, such as an activation between quantised layers, has only 256 results.
class ByteTable {
 public:
  static bool suits(const StridedMap& map) {
    constexpr size_t kFewestInstructions = 8;
    constexpr int64_t kFewestElements = 4096;
    const auto is_flat = [](const View& view) { return view.strides.back() == 1; };
    return map.views.size() == 2 && map.input_count() == 1 && size_of(map.views[0].dtype) == 1 &&
           map.code.code.size() >= kFewestInstructions && map.size >= kFewestElements &&
           map.extents.back() == map.size && std::ranges::all_of(map.views, is_flat);
  }

  /// The results are those of the vector kernels, so that they don't depend on the size.
  ByteTable(const StridedMap& map, ThreadPool& pool)
      : from_(map.views[0]), to_(map.views[1]), size_(map.size), results_(to_.dtype, {kEntries}) {
    std::array<uint8_t, kEntries> bytes{};
    std::iota(bytes.begin(), bytes.end(), 0);
    const TiledMap all({map.code, {kEntries}, {{0, from_.dtype, 0, {1}}}, {{1, to_.dtype, 0, {1}}}});
    pool.reserve_scratch(all.members(pool), all.scratch_bytes());
    all.run({std::array<void*, 2>{bytes.data(), results_.data()}.data(), 1}, pool);
  }

  Launch launch(ThreadPool& pool) const {
    return {[*this, &pool](const Buffers& buffers) {
      pool.for_ranges(size_, 1, [&](int64_t begin, int64_t end) {
        for_element_size(to_.dtype, [&]<class T>(T) { look_up<T>(buffers, begin, end); });
      });
    }};
  }

 private:
  static constexpr int64_t kEntries = 256;

  template <class T>
  void look_up(const Buffers& buffers, int64_t begin, int64_t end) const {
    const uint8_t* bytes = static_cast<const uint8_t*>(buffers.pointers[from_.buffer]) + from_.offset;
    T* out = static_cast<T*>(buffers.pointers[to_.buffer]) + to_.offset;
    const T* table = results_.data<T>();
#pragma GCC unroll 8
    for (int64_t i = begin; i < end; ++i) out[i] = table[bytes[i]];
  }

  View from_, to_;
  int64_t size_;
  Tensor results_;
};

class MapKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    std::vector<TiledMap> maps;
    std::vector<StridedMap> given = call.node->operation().maps(call);
    if (given.size() == 1 && ByteTable::suits(given[0])) return ByteTable(given[0], pool).launch(pool);
    for (StridedMap& map : given) {
      if (map.size == 0) continue;
      const TiledMap& tiled = maps.emplace_back(std::move(map));
      pool.reserve_scratch(tiled.members(pool), tiled.scratch_bytes());
    }
    return {[&pool, maps = std::move(maps)](const Buffers& buffers) {
      for (const TiledMap& map : maps) map.run(buffers, pool);
    }};
  }
};

}  // namespace

bool accepts_maps(const Node& node) {
  if (node.operation().maps == nullptr) return false;
  if (!node.is(op::elementwise)) return true;
  return VectorProgram::can_run(node.attributes().expression("code")) &&
         std::ranges::all_of(node.inputs(), [](const Value& x) { return has_loops(computed_as(x.dtype())); });
}

std::unique_ptr<Kernel> compile_maps(const Node& /*node*/) { return std::make_unique<MapKernel>(); }

}  // namespace cntk::cpu
