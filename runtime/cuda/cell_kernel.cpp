#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "cuda/cell_code.h"
#include "cuda/kernels.h"
#include "ops/scan.h"

namespace cntk::cuda {
namespace {

/// As in device/cell.cuh.
struct Schedule {
  const void* offsets;
  const void* order;
  const void* weights;
  const void* constants;
  void* arrivals;
  void* spans;
  void* slots;
  int batch, teams, members, team_rows;
};

DType weight_type(const Gpu& gpu, const Node& scan) {
  constexpr int kFirstWithWideMma = 8;
  return scan.attributes().has("weights") && gpu.properties.major >= kFirstWithWideMma
             ? scan.attributes().dtype("weights")
             : DType::f32;
}

class CellKernel final : public Kernel {
 public:
  CellKernel(const Gpu& gpu, const Node& node) : processors_(gpu.properties.multiProcessorCount) {
    const CellCode code(node, weight_type(gpu, node));
    const auto limit = static_cast<int64_t>(gpu.properties.sharedMemPerBlockOptin);
    const int64_t most_members = std::min(code.most_tiles(), processors_);
    const bool resident = code.partial_sum_bytes() + code.share_bytes(most_members) <= limit;
    // Reading this much from shared memory takes as long as blocks take to meet.
    constexpr int64_t kWorthSplitting = 128 << 10;
    for (int64_t members = 1; members <= most_members; ++members) {
      const int64_t bytes = code.partial_sum_bytes() + (resident ? code.share_bytes(members) : 0);
      const bool helps = members == 1 || code.share_bytes(members) < code.share_bytes(members - 1);
      if (bytes > limit || !helps) continue;
      team_sizes_.emplace_back(members, bytes);
      if (members == 1 && code.share_bytes(1) <= kWorthSplitting) break;
    }
    row_width_ = code.row_width();
    weights_ = gpu.upload(code.packed_weights());
    constants_ = gpu.upload(code.constants());
    if (code.has_fed_weights()) {
      const Tensor pieces = code.pieces();
      pieces_ = gpu.upload(pieces);
      packing_grid_ = {pieces.extents()[0], CellCode::kTile * CellCode::kTile};
      packing_ = gpu.function(code.packing_source());
      fed_bytes_ = code.share_bytes(1);
    }
    function_ = gpu.function(code.source(resident));
    check(cudaKernelSetAttributeForDevice(function_.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          static_cast<int>(limit), gpu.index),
          "loading a kernel");
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const int64_t batch = call.in[1][0];
    if (std::max(batch, call.attributes().shape("frames")[0].evaluate(call.sizes)) > INT32_MAX)
      refuse("the batch is too large for one GPU kernel");
    // As many teams as have a tile of rows each, and then as many members as there is room for.
    const int64_t teams = std::min(ceil_div(batch, CellCode::kTileRows), processors_ / team_sizes_[0].first);
    const auto [members, shared_bytes] = *std::ranges::find_if(
        std::views::reverse(team_sizes_), [&](const auto& size) { return size.first * teams <= processors_; });
    const int64_t team_rows = round_up(ceil_div(batch, teams), CellCode::kTileRows);
    const Grid grid{teams * members, CellCode::kWarps * 32, static_cast<size_t>(shared_bytes), members > 1};

    constexpr int64_t kCacheLine = 128;
    const int64_t spans_at = teams * kCacheLine;
    const int64_t slots_at = spans_at + round_up(teams * team_rows * 2 * static_cast<int64_t>(sizeof(int)), kCacheLine);
    const int64_t fed_at = slots_at + teams * team_rows * 2 * row_width_ * static_cast<int64_t>(sizeof(float));
    return {[=, this, &stream](const Buffers& buffers) {
              auto* scratch = static_cast<std::byte*>(buffers.scratch);
              if (members > 1) check(cudaMemsetAsync(scratch, 0, spans_at, stream.handle()), "starting a recurrence");
              Schedule schedule{buffers.in(0),
                                buffers.in(1),
                                pieces_ ? pack_fed(stream, buffers, scratch + fed_at) : weights_.get(),
                                constants_.get(),
                                scratch,
                                scratch + spans_at,
                                scratch + slots_at,
                                static_cast<int>(batch),
                                static_cast<int>(teams),
                                static_cast<int>(members),
                                static_cast<int>(team_rows)};
              std::array<void*, 2> arguments{&schedule, const_cast<void*>(static_cast<const void*>(buffers.pointers))};
              stream.launch(function_, grid, arguments.data());
            },
            static_cast<size_t>(fed_at + fed_bytes_)};
  }

 private:
  const void* pack_fed(CudaStream& stream, const Buffers& buffers, void* packed) const {
    void* pieces = pieces_.get();
    void* known = weights_.get();
    std::array<void*, 4> arguments{static_cast<void*>(&pieces), static_cast<void*>(&known), static_cast<void*>(&packed),
                                   const_cast<void*>(static_cast<const void*>(buffers.pointers))};
    stream.launch(packing_, packing_grid_, arguments.data());
    return packed;
  }

  int64_t processors_;
  std::vector<std::pair<int64_t, int64_t>> team_sizes_;  // rising, each with the shared memory that a block needs
  int64_t row_width_;
  std::shared_ptr<std::byte> weights_, constants_;
  Function function_;
  // For weights that are fed.
  std::shared_ptr<std::byte> pieces_;
  Function packing_;
  Grid packing_grid_{};
  int64_t fed_bytes_ = 0;
};

}  // namespace

bool accepts_cell(const Node& node) {
  if (!node.is(op::scan) || !Cell::fits(node)) return false;
  return std::ranges::all_of(Cell::of(node).stages,
                             [](const Cell::Stage& stage) { return stage.gate_count() <= Cell::kMostGates; });
}

std::unique_ptr<Kernel> compile_cell(const Gpu& gpu, const Node& node) {
  return std::make_unique<CellKernel>(gpu, node);
}

}  // namespace cntk::cuda
