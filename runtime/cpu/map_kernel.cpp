// Fused elementwise code over strided views, and blocked transposes.

#include <algorithm>
#include <utility>

#include "cpu/gemm_f32.h"
#include "cpu/gemm_int8.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_epilogue.h"
#include "cpu/vector_program.h"
#include "ops/elementwise.h"
#include "ops/strided_map.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kRun = VectorProgram::kRun;
constexpr int64_t kLineFloats = 16;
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

void copy_floats(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  const auto* source = static_cast<const float*>(from.data);
  auto* target = static_cast<float*>(to.data);
  if (to.column_stride == 1 && from.column_stride == 1)
    return gemm_ops().copy(source, from.row_stride, target, to.row_stride, rows, columns);
  if (to.column_stride == 1 && from.row_stride == 1 && from.column_stride != 0)
    return gemm_ops().transpose(source, from.column_stride, target, to.row_stride, columns, rows);
  for (int64_t row = 0; row < rows; ++row, source += from.row_stride, target += to.row_stride) {
    if (to.column_stride == 1 && from.column_stride == 0) {
      std::fill_n(target, columns, *source);
      continue;
    }
    for (int64_t column = 0; column < columns; ++column)
      target[column * to.column_stride] = source[column * from.column_stride];
  }
}

/// One of the blocks has floats.
void copy_block(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  if (rows > 1 && from.is_contiguous(rows, columns) && to.is_contiguous(rows, columns))
    return copy_block(from, to, 1, rows * columns);
  if (columns < 8 && rows > columns) return copy_block(from.transposed(), to.transposed(), columns, rows);
  if (from.dtype == to.dtype) return copy_floats(from, to, rows, columns);
  const bool are_runs = from.column_stride == 1 && to.column_stride == 1;
  const auto from_size = static_cast<int64_t>(size_of(from.dtype));
  const auto to_size = static_cast<int64_t>(size_of(to.dtype));
  for (int64_t row = 0; row < rows; ++row) {
    const void* source = static_cast<const std::byte*>(from.data) + row * from.row_stride * from_size;
    void* target = static_cast<std::byte*>(to.data) + row * to.row_stride * to_size;
    if (are_runs && from_size == 1) {
      byte_ops().widen(static_cast<const uint8_t*>(source), from.dtype == DType::i8, static_cast<float*>(target),
                       columns);
    } else if (are_runs && to_size == 1) {
      byte_ops().quantize(static_cast<const float*>(source), 1, 0, to.dtype == DType::i8, static_cast<uint8_t*>(target),
                          columns);
    } else if (are_runs && to.dtype == DType::bf16) {
      epilogue_ops().narrow(static_cast<const float*>(source), static_cast<uint16_t*>(target), 1, columns, columns);
    } else {
      convert(source, from.dtype, from.column_stride, target, to.dtype, to.column_stride, columns);
    }
  }
}

/// A copy of pairs of bfloat16 moves each as one float. Other maps stay as they are.
StridedMap in_floats(StridedMap map) {
  const auto is_even = [](int64_t number) { return number % 2 == 0; };
  const auto has_pairs = [&](const View& view) {
    return view.dtype == DType::bf16 && view.strides.back() == 1 && is_even(view.offset) &&
           std::all_of(view.strides.begin(), view.strides.end() - 1, is_even);
  };
  if (!map.code.is_copy() || !is_even(map.extents.back()) || !std::ranges::all_of(map.views, has_pairs)) return map;
  for (View& view : map.views) {
    view.dtype = DType::f32;
    view.offset /= 2;
    for (int64_t& stride : std::span(view.strides).first(view.strides.size() - 1)) stride /= 2;
  }
  map.extents.back() /= 2;
  map.size /= 2;
  return map;
}

/// Runs a map tile by tile. A tile is a run of one row, or several short rows; a view that is not contiguous floats
/// over it goes through a register.
class TiledMap {
 public:
  explicit TiledMap(StridedMap map) : map_(std::move(map)), program_(map_.code, map_.input_count()) {
    const int64_t width = map_.extents.back();
    height_ = map_.extents.end()[-2];
    // A transposing view uses each cache line for several rows, so its tiles are closer to square.
    constexpr int64_t kTransposingColumns = 32;
    const bool transposes =
        std::ranges::any_of(map_.views, [](const View& view) { return std::abs(view.strides.back()) > 1; });
    tile_columns_ = std::min(width, transposes && height_ > 1 ? kTransposingColumns : kRun);
    tile_rows_ = tile_columns_ >= kRun / 4 ? 1 : std::min(height_, kRun / tile_columns_);
    across_ = ceil_div(width, tile_columns_);
    down_ = ceil_div(height_, tile_rows_);
    for (const View& view : map_.views) element_bytes_.push_back(static_cast<int64_t>(size_of(view.dtype)));
    copies_floats_ = map_.code.is_copy() &&
                     std::ranges::all_of(map_.views, [](const View& view) { return view.dtype == DType::f32; });
  }

  int members(const ThreadPool& pool) const { return pool.members_for(map_.size * std::ssize(map_.code.code) / 4); }
  size_t scratch_bytes() const { return (program_.register_floats() + map_.views.size() * kRun) * sizeof(float); }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    const int64_t tiles = map_.size / map_.extents.back() / height_ * down_ * across_;
    const int members = this->members(pool);
    pool.run(members, [&](int member) {
      auto* scratch = pool.scratch_of<float>(member);
      VectorProgram::Places places;
      program_.start(places, scratch + map_.views.size() * kRun, tile_rows_ * tile_columns_);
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
    const auto register_of = [&](size_t i) { return Block{staging + i * kRun, DType::f32, columns, 1}; };
    if (copies_floats_) return copy_block(block_of(0), block_of(map_.views.size() - 1), rows, columns);
    for (size_t i = 0; i < map_.views.size(); ++i) {
      const Block block = block_of(i);
      const bool in_place = block.dtype == DType::f32 && block.is_contiguous(rows, columns);
      places[i] = static_cast<float*>(in_place ? block.data : register_of(i).data);
      if (in_place && map_.size > kFetchedAhead) {
        // The program passes over one view at a time, which gives the processor's own fetching no stream to follow.
        const auto* next = static_cast<const float*>(block.data) + rows * columns;
        for (int64_t k = 0; k < rows * columns; k += kLineFloats) __builtin_prefetch(next + k, 0, 2);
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
  Ints element_bytes_;
  bool copies_floats_;
  int64_t height_, tile_rows_, tile_columns_, across_, down_;
};

class MapKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    std::vector<TiledMap> maps;
    for (StridedMap& map : call.node->operation().maps(call)) {
      if (map.size == 0) continue;
      const TiledMap& tiled = maps.emplace_back(in_floats(std::move(map)));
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
  if (!node.is(op::elementwise) && node.types()[0].dtype == DType::bf16) return true;
  if (!std::ranges::all_of(node.types(), VectorProgram::holds, &Type::dtype)) return false;
  if (!node.is(op::elementwise))
    return std::ranges::all_of(node.inputs(), [&](const Value& x) { return x.dtype() == node.types()[0].dtype; });
  const Expression& code = node.attributes().expression("code");
  return VectorProgram::can_run(code) && std::ranges::all_of(code.code, [&](const Instruction& step) {
           return step.fn != Fn::input || step.type == DType::f32 || step.type == node.input(step.args[0]).dtype();
         });
}

std::unique_ptr<Kernel> compile_maps(const Node& /*node*/) { return std::make_unique<MapKernel>(); }

}  // namespace cntk::cpu
