// Flash attention: cuDNN's, or our own kernels in device/.

#include <algorithm>
#include <array>
#include <cmath>

#include "cuda/attention_graph.h"
#include "cuda/generic_kernel.h"
#include "cuda/kernels.h"
#include "cuda/map_launch.h"

namespace cntk::cuda {
namespace {

/// cuDNN reads rows 16 bytes at a time.
constexpr int64_t kAlignment = 8;

/// cuDNN prepares for each size, which only long texts repay. Our own kernels count in 64 bits.
bool suits_library(const Call& call, const AttentionSizes& sizes) {
  constexpr int64_t kShortest = 384;
  // Another part of the process may have loaded an older one.
  constexpr size_t kFirstWithKernelCaches = 90500;
  const auto is_small = [](const Extents& extents) { return element_count(extents) < INT32_MAX / 2; };
  if (call.attributes().has("tanh_scale") || call.attributes().flag("has_factors")) return false;
  return has_half_runs(call) && std::min(sizes.queries, sizes.keys) >= kShortest &&
         std::ranges::all_of(call.in, is_small) && is_small(call.out[0]) && cudnnGetVersion() >= kFirstWithKernelCaches;
}

/// Copies the mask, as buffer 0, into aligned rows of half precision, as buffer 1. A finite number stays finite.
StridedMap mask_conversion(const Call& call, int64_t row_stride) {
  constexpr double kLimit = 6e4;
  const int64_t keys = call.in[kMask].back();
  Expression code = Expression::copy(DType::f32);
  const auto append = [&](Fn fn, std::array<int, 3> operands) { return code.append({fn, DType::f32, operands}); };
  const auto number = [&](double value) { return code.append({Fn::constant, DType::f32, {}, value}); };
  const int clipped = append(Fn::clip, {0, number(-kLimit), number(kLimit)});
  code.results = {append(Fn::select, {append(Fn::equal, {0, number(-HUGE_VAL)}), 0, clipped})};
  return {code,
          {element_count(call.in[kMask]) / keys, keys},
          {{0, call.input_type(kMask), 0, {keys, 1}}},
          {{1, call.output_type(), 0, {row_stride, 1}}}};
}

/// Empty if cuDNN declines.
Launch library_launch(const Gpu& gpu, CudaStream& stream, const Call& call, AttentionSizes sizes) {
  const bool has_mask = call.in.size() > kMask;
  const int64_t mask_stride = round_up(sizes.keys, kAlignment);
  for (int64_t* stride : {&sizes.mask.batch_stride, &sizes.mask.head_stride, &sizes.mask.row_stride})
    *stride = *stride / sizes.keys * mask_stride;
  const std::optional<Descriptor> plan =
      stream.attention_plans().find(sizes, has_mask, call.output_type(), stream.cudnn());
  if (!plan) return {};

  constexpr int64_t kHalfBytes = 2;
  const int64_t workspace = round_up(static_cast<int64_t>(workspace_bytes(*plan)), 256);
  const int64_t mask_bytes = has_mask ? element_count(call.in[kMask]) / sizes.keys * mask_stride * kHalfBytes : 0;
  const Launch convert_mask =
      has_mask ? map_launch(gpu, stream, *call.node, {mask_conversion(call, mask_stride)}) : Launch{};
  const Launch repair = has_mask ? generic_kernel(gpu, stream, call, ItemCode::Purpose::repair) : Launch{};
  using enum AttentionPlans::Id;
  Ints ids{query, key, value, result, scale};
  if (has_mask) ids.push_back(mask);
  return {
      [=, &stream, plan = *plan, factor = static_cast<float>(call.attributes().real("scale"))](const Buffers& buffers) {
        void* half_mask = static_cast<std::byte*>(buffers.scratch) + workspace;
        if (has_mask) convert_mask.run({std::array{buffers.pointers[kMask], half_mask}.data(), 1});
        const std::array<const void*, mask + 1> addresses{buffers.in<uint16_t>(0) + sizes.query.offset,
                                                          buffers.in<uint16_t>(1) + sizes.key.offset,
                                                          buffers.in<uint16_t>(2) + sizes.value.offset,
                                                          buffers.out(),
                                                          &factor,
                                                          half_mask};
        execute(stream.cudnn(), plan, ids, addresses, buffers.scratch);
        if (has_mask) repair.run(buffers);
      },
      static_cast<size_t>(workspace + mask_bytes)};
}

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const Gpu& gpu) : gpu_(gpu) {}

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const AttentionSizes sizes(call);
    const Launch launch = suits_library(call, sizes) ? library_launch(gpu_, stream, call, sizes) : Launch{};
    return launch.run ? launch : generic_kernel(gpu_, stream, call);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

bool accepts_attention(const Node& node) { return node.is(op::attention) && has_row_kernel(node); }

std::unique_ptr<Kernel> compile_attention(const Gpu& gpu, const Node& /*node*/) {
  return std::make_unique<AttentionKernel>(gpu);
}

}  // namespace cntk::cuda
