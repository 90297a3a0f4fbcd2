#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_program.h"
#include "ops/elementwise.h"
#include "ops/strided_map.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kRun = VectorProgram::kRun;

/// A block of the last two axes of a view.
struct Block {
  float* data;
  int64_t row_stride;
  int64_t column_stride;
};

void copy_block(const Block& from, const Block& to, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    return copy_block({from.data, from.column_stride, from.row_stride}, {to.data, to.column_stride, to.row_stride},
                      columns, rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from.data + row * from.row_stride;
    float* target = to.data + row * to.row_stride;
    if (to.column_stride == 1 && from.column_stride == 1) {
      std::copy_n(source, columns, target);
    } else if (to.column_stride == 1 && from.column_stride == 0) {
      std::fill_n(target, columns, *source);
    } else {
      for (int64_t column = 0; column < columns; ++column)
        target[column * to.column_stride] = source[column * from.column_stride];
    }
  }
}

/// Runs a map tile by tile. A tile is a run of one row, or several short rows; a view that is not contiguous over it
/// goes through a register.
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
  }

  int64_t scratch_floats() const { return program_.register_floats() + std::ssize(map_.views) * kRun; }

  void run(const Buffers& buffers, ThreadPool& pool, int64_t floats_per_member) const {
    const int64_t tiles = map_.size / map_.extents.back() / height_ * down_ * across_;
    const int members = pool.members_for(map_.size * std::ssize(map_.code.code) / 4);
    pool.run(members, [&](int member) {
      float* scratch = static_cast<float*>(buffers.scratch) + member * floats_per_member;
      VectorProgram::Places places;
      program_.start(places, scratch + map_.views.size() * kRun, tile_rows_ * tile_columns_);
      for (int64_t tile = tiles * member / members; tile < tiles * (member + 1) / members; ++tile) {
        run_tile(tile, buffers, places, scratch);
      }
    });
  }

 private:
  void run_tile(int64_t tile, const Buffers& buffers, VectorProgram::Places& places, float* staging) const {
    const int64_t column = tile % across_ * tile_columns_;
    const int64_t row = tile / across_ % down_ * tile_rows_;
    const int64_t flat_row = tile / across_ / down_ * height_ + row;
    const int64_t rows = std::min(tile_rows_, height_ - row);
    const int64_t columns = std::min(tile_columns_, map_.extents.back() - column);
    const auto block_of = [&](const View& view) {
      auto* base = static_cast<float*>(buffers.pointers[view.buffer]);
      return Block{base + map_.row_offset(view, flat_row) + column * view.strides.back(), view.strides.end()[-2],
                   view.strides.back()};
    };
    if (map_.code.is_copy()) return copy_block(block_of(map_.views[0]), block_of(map_.views.back()), rows, columns);
    for (size_t i = 0; i < map_.views.size(); ++i) {
      const Block block = block_of(map_.views[i]);
      const bool contiguous = block.column_stride == 1 && (rows == 1 || block.row_stride == columns);
      places[i] = contiguous ? block.data : staging + i * kRun;
      if (!contiguous && i < map_.input_count()) copy_block(block, {places[i], columns, 1}, rows, columns);
    }
    program_.run(places, rows * columns);
    for (size_t i = map_.input_count(); i < map_.views.size(); ++i) {
      if (places[i] == staging + i * kRun) copy_block({places[i], columns, 1}, block_of(map_.views[i]), rows, columns);
    }
  }

  StridedMap map_;
  VectorProgram program_;
  int64_t height_, tile_rows_, tile_columns_, across_, down_;
};

class MapKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    std::vector<TiledMap> maps;
    int64_t floats = 0;
    for (StridedMap& map : call.node->operation().maps(call)) {
      if (map.size > 0) floats = std::max(floats, maps.emplace_back(std::move(map)).scratch_floats());
    }
    return {[&pool, floats, maps = std::move(maps)](const Buffers& buffers) {
              for (const TiledMap& map : maps) map.run(buffers, pool, floats);
            },
            floats * pool.size() * sizeof(float)};
  }
};

}  // namespace

bool accepts_maps(const Node& node) {
  return node.operation().maps != nullptr &&
         std::ranges::all_of(node.inputs(), [](const Value& input) { return input.dtype() == DType::f32; }) &&
         (!node.is(op::elementwise) || VectorProgram::can_run(node.attributes().expression("code")));
}

std::unique_ptr<Kernel> compile_maps(const Node& /*node*/) { return std::make_unique<MapKernel>(); }

}  // namespace cntk::cpu
