// Fused elementwise code over strided views, and blocked transposes.

#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/element_size.h"
#include "cpu/gemm_f32.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/typed_loops.h"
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
  if constexpr (sizeof(T) == sizeof(float)) {
    const auto* floats = static_cast<const float*>(from.data);
    if (to.column_stride == 1 && from.column_stride == 1)
      return gemm_ops().copy(floats, from.row_stride, static_cast<float*>(to.data), to.row_stride, rows, columns);
    if (to.column_stride == 1 && from.row_stride == 1 && from.column_stride != 0)
      return gemm_ops().transpose(floats, from.column_stride, static_cast<float*>(to.data), to.row_stride, columns,
                                  rows);
  }
  const auto [from_stride, to_stride] = std::pair(from.column_stride, to.column_stride);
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
  if (columns < 8 && rows > columns) return copy_block(from.transposed(), to.transposed(), columns, rows);
  if (from.dtype == to.dtype)
    return for_element_size(to.dtype, [&]<class T>(T) { copy_elements<T>(from, to, rows, columns); });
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

/// Runs a map tile by tile. A tile is a run of one row, or several short rows; a view that is not contiguous over it,
/// or holds halves, goes through a register.
class TiledMap {
 public:
  explicit TiledMap(StridedMap map)
      : map_(std::move(map)), program_(program_of(map_)), only_copies_(only_copies(map_)) {
    const int64_t width = map_.extents.back();
    height_ = map_.extents.end()[-2];
    // A transposing view uses each cache line for several rows, so its tiles are closer to square.
    constexpr int64_t kTransposingColumns = 32;
    const bool transposes =
        std::ranges::any_of(map_.views, [](const View& view) { return std::abs(view.strides.back()) > 1; });
    // A copy needs no registers.
    const int64_t area = only_copies_ && !transposes ? 8 * kRun : kRun;
    tile_columns_ = std::min(width, transposes && height_ > 1 ? kTransposingColumns : area);
    tile_rows_ = tile_columns_ >= kRun / 4 && !only_copies_ ? 1 : std::min(height_, area / tile_columns_);
    across_ = ceil_div(width, tile_columns_);
    down_ = ceil_div(height_, tile_rows_);
    for (const View& view : map_.views) element_bytes_.push_back(static_cast<int64_t>(size_of(view.dtype)));
  }

  int members(const ThreadPool& pool) const { return pool.members_for(map_.size * std::ssize(map_.code.code) / 4); }
  size_t scratch_bytes() const {
    return (program_.register_floats() + map_.views.size() * program_.run_floats()) * sizeof(float);
  }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    const int64_t tiles = map_.size / map_.extents.back() / height_ * down_ * across_;
    const int members = this->members(pool);
    pool.run(members, [&](int member) {
      auto* scratch = pool.scratch_of<float>(member);
      VectorProgram::Places places;
      program_.start(places, scratch + map_.views.size() * program_.run_floats(), tile_rows_ * tile_columns_);
      std::array<Staged, VectorProgram::kMaxPlaces> staged;
      std::fill_n(staged.begin(), map_.views.size(), Staged{});
      for (int64_t tile = tiles * member / members; tile < tiles * (member + 1) / members; ++tile) {
        run_tile(tile, buffers, places, scratch, staged.data());
      }
    });
  }

 private:
  /// What a view's register holds. A broadcast operand is the same for many tiles.
  struct Staged {
    const void* data;
    int64_t rows, columns;

    bool operator==(const Staged&) const = default;
  };

  void run_tile(int64_t tile, const Buffers& buffers, VectorProgram::Places& places, float* staging,
                Staged* staged) const {
    const int64_t column = tile % across_ * tile_columns_;
    const int64_t row = tile / across_ % down_ * tile_rows_;
    const int64_t flat_row = tile / across_ / down_ * height_ + row;
    const int64_t rows = std::min(tile_rows_, height_ - row);
    const int64_t columns = std::min(tile_columns_, map_.extents.back() - column);
    const auto block_of = [&](size_t i) {
      const View& view = map_.views[i];
      const int64_t offset = map_.row_offset(view, flat_row) + column * view.strides.back();
      return Block{static_cast<std::byte*>(buffers.pointers[view.buffer]) + offset * element_bytes_[i], view.dtype,
                   view.strides.end()[-2], view.strides.back()};
    };
    const auto register_of = [&](size_t i) {
      return Block{staging + i * program_.run_floats(), computed_as(map_.views[i].dtype), columns, 1};
    };
    if (only_copies_) return copy_block(block_of(0), block_of(map_.views.size() - 1), rows, columns);
    for (size_t i = 0; i < map_.views.size(); ++i) {
      const Block block = block_of(i);
      const bool in_place = !is_half(block.dtype) && block.is_contiguous(rows, columns);
      places[i] = static_cast<float*>(in_place ? block.data : register_of(i).data);
      if (in_place && map_.size > kFetchedAhead) {
        // The program passes over one view at a time, which gives the processor's own fetching no stream to follow.
        const int64_t bytes = rows * columns * element_bytes_[i];
        for (int64_t k = bytes; k < 2 * bytes; k += kCacheLine)
          __builtin_prefetch(static_cast<const char*>(block.data) + k, 0, 2);
      }
      const Staged wanted{block.data, rows, columns};
      if (!in_place && i < map_.input_count() && std::exchange(staged[i], wanted) != wanted)
        copy_block(block, register_of(i), rows, columns);
    }
    program_.run(places, rows * columns);
    for (size_t i = map_.input_count(); i < map_.views.size(); ++i) {
      if (places[i] == register_of(i).data) copy_block(register_of(i), block_of(i), rows, columns);
    }
  }

  StridedMap map_;
  VectorProgram program_;
  bool only_copies_;
  Ints element_bytes_;
  int64_t height_, tile_rows_, tile_columns_, across_, down_;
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
