// Persistent RNN: launches device/persistent_rnn.cuh.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/cell_code.h"
#include "cuda/cell_weights.h"
#include "cuda/kernels.h"
#include "ops/scan.h"

namespace cntk::cuda {
namespace {

using Aim = CellLayout::Aim;

DType weight_type(DType precision, const Chip& chip) {
  return is_half(precision) && chip.has_wide_products() ? precision : DType::f32;
}

class CellKernel final : public Kernel {
 public:
  CellKernel(const Gpu& gpu, const Node& node)
      : gpu_(gpu),
        type_(
            weight_type(node.attributes().has("weights") ? node.attributes().dtype("weights") : DType::f32, gpu.chip)),
        code_(node, type_),
        quick_(code_.cell(), type_, gpu.chip, Aim::latency),
        compact_(code_.cell(), type_, gpu.chip, Aim::throughput) {
    if (!compact_.fits(gpu.chip) || (quick_.is_on_chip() && !compact_.is_on_chip())) compact_ = quick_;
    const CellWeights weights(code_.cell(), type_);
    const Tensor packed = weights.packed();
    weights_ = gpu.upload(packed);
    constants_ = gpu.upload(code_.constants());
    if (code_.cell().has_fed_weights) {
      const Tensor pieces = weights.pieces();
      pieces_ = gpu.upload(pieces);
      packing_grid_ = {pieces.extents()[0], CellWeights::kPieceSize};
      packing_ = gpu.function(weights.packing_source(node.inputs().size()));
      fed_bytes_ = static_cast<int64_t>(packed.bytes());
    }
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const int64_t batch = call.in[1][0];
    const int64_t rows = batch + call.attributes().shape("frames")[0].evaluate(call.sizes);
    check_fits_in_32_bits(rows, "frames and sequences");
    const int64_t processors = gpu_.chip.processors;
    const bool is_small = batch <= processors / quick_.members() * quick_.stages[0].rows;
    const CellLayout& layout = is_small ? quick_ : compact_;
    const int64_t teams = std::min(batch, processors / layout.members());
    const Grid grid{teams * layout.members(), CellLayout::kWarps * 32, static_cast<size_t>(layout.shared_bytes()),
                    true};

    constexpr int64_t kCacheLine = 128;
    const int64_t kept_at = round_up(rows * code_.mail_bytes(), kCacheLine);
    const int64_t fed_at = kept_at + batch * code_.cell().row_width * static_cast<int64_t>(sizeof(float));
    return {[=, this, &stream, function = function_for(is_small)](const Buffers& buffers) {
              auto* scratch = static_cast<std::byte*>(buffers.scratch);
              const void* weights = pieces_ ? pack_fed(stream, buffers, scratch + fed_at) : weights_.get();
              stream.fill(scratch, 0xff, kept_at);
              CellSchedule schedule{.offsets = buffers.in<int64_t>(0),
                                    .order = buffers.in<int64_t>(1),
                                    .weights = weights,
                                    .constants = reinterpret_cast<const float*>(constants_.get()),
                                    .mail = static_cast<char*>(buffers.scratch),
                                    .kept = reinterpret_cast<float*>(scratch + kept_at),
                                    .batch = static_cast<int>(batch),
                                    .teams = static_cast<int>(teams)};
              std::array<void*, 2> arguments{&schedule, const_cast<void*>(static_cast<const void*>(buffers.pointers))};
              stream.launch(function, grid, arguments.data());
            },
            static_cast<size_t>(fed_at + fed_bytes_)};
  }

 private:
  /// Compiled when first needed: most programs see only small batches, or only large ones.
  Function function_for(bool is_small) const {
    const std::scoped_lock lock(mutex_);
    Function& function = functions_[is_small ? 0 : 1];
    if (function.kernel == nullptr) function = gpu_.function(code_.source(is_small ? quick_ : compact_));
    return function;
  }

  const void* pack_fed(CudaStream& stream, const Buffers& buffers, void* packed) const {
    PiecePacking<void> packing{reinterpret_cast<const WeightPiece*>(pieces_.get()), weights_.get(), packed};
    std::array<void*, 2> arguments{&packing, const_cast<void*>(static_cast<const void*>(buffers.pointers))};
    stream.launch(packing_, packing_grid_, arguments.data());
    return packed;
  }

  const Gpu& gpu_;
  DType type_;
  CellCode code_;
  CellLayout quick_, compact_;
  std::shared_ptr<std::byte> weights_, constants_;
  mutable std::mutex mutex_;
  mutable std::array<Function, 2> functions_;
  // For weights that are fed.
  std::shared_ptr<std::byte> pieces_;
  Function packing_;
  Grid packing_grid_{};
  int64_t fed_bytes_ = 0;
};

}  // namespace

bool accepts_cell(const Node& node, const Chip& chip) {
  if (!node.is(op::scan) || !Cell::fits(node)) return false;
  const Cell cell = Cell::of(node);
  const auto fits_in = [&](DType type) { return CellLayout(cell, type, chip, Aim::latency).fits(chip); };
  return !cell.stages.empty() && fits_in(DType::f32) && fits_in(DType::f16) &&
         std::ranges::all_of(cell.stages,
                             [](const Cell::Stage& stage) { return stage.gate_count() <= Cell::kMostGates; });
}

bool keeps_cell_on_chip(const Node& scan, DType precision, const Chip& chip) {
  return accepts_cell(scan, chip) &&
         CellLayout(Cell::of(scan), weight_type(precision, chip), chip, Aim::latency).is_on_chip();
}

std::unique_ptr<Kernel> compile_cell(const Gpu& gpu, const Node& node) {
  return std::make_unique<CellKernel>(gpu, node);
}

}  // namespace cntk::cuda
