// Linear quantisation to 8 bits, and sums that stay there.

#include <algorithm>
#include <cmath>

#include "cpu/gemm_int8.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_ops.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/quantized.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kRun = 1024;

Launch bind_quantize(const Call& call, ThreadPool& pool) {
  return {
      [&pool, size = element_count(call.in[0]), is_signed = call.output_type() == DType::i8](const Buffers& buffers) {
        const int32_t zero = is_signed ? int32_t{*buffers.in<int8_t>(2)} : int32_t{*buffers.in<uint8_t>(2)};
        pool.for_ranges(ceil_div(size, kRun), kRun / 2, [&](int64_t begin, int64_t end) {
          byte_ops().quantize(buffers.in<float>(0) + begin * kRun, *buffers.in<float>(1), zero, is_signed,
                              buffers.out<uint8_t>() + begin * kRun, std::min(size, end * kRun) - begin * kRun);
        });
      }};
}

Launch bind_add(const Call& call, ThreadPool& pool) {
  return {[&pool, size = element_count(call.in[0]), scales = call.attributes().tensor("scales"),
           zeros = call.attributes().tensor("zeros")](const Buffers& buffers) {
    pool.for_ranges(ceil_div(size, kRun), kRun / 2, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * kRun;
      byte_ops().add(buffers.in<uint8_t>(0) + first, buffers.in<uint8_t>(1) + first, scales.data<float>(),
                     zeros.data<float>(), buffers.out<uint8_t>() + first, std::min(size, end * kRun) - first);
    });
  }};
}

Launch bind_range(const Call& call, ThreadPool& pool) {
  const int64_t size = element_count(call.in[0]);
  const int members = pool.members_for(size / 2);
  return {[=, &pool](const Buffers& buffers) {
            const std::span ends(static_cast<float*>(buffers.scratch), size_t{2} * members);
            std::ranges::fill(ends, 0.0F);
            pool.run(members, [&](int64_t member) {
              const int64_t begin = size * member / members;
              vector_ops().extend_range(buffers.in<float>(0) + begin, size * (member + 1) / members - begin,
                                        ends[2 * member], ends[2 * member + 1]);
            });
            const auto [low, high] = std::ranges::minmax(ends);
            const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
            const float zero = std::rint(-low / scale);
            *buffers.out<float>(0) = scale;
            convert(&zero, DType::f32, 1, buffers.out(1), DType::u8, 1, 1);
          },
          size_t{2} * members * sizeof(float)};
}

class ConversionKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    const auto how = call.node->is(op::quantize)        ? bind_quantize
                     : call.node->is(op::quantized_add) ? bind_add
                                                        : bind_range;
    return how(call, CpuStream::pool_of(stream));
  }
};

}  // namespace

bool accepts_quantizing(const Node& node) {
  if (node.is(op::quantized_add)) return true;
  if (node.is(op::quantization_range)) return node.input(0).dtype() == DType::f32;
  if (!node.is(op::quantize) || !is_byte(node.types()[0].dtype) || !is_per_tensor(node)) return false;
  // After arithmetic, it is better decomposed and fused, unless its scale has to wait for the whole result.
  const Value& x = node.input(0);
  return x.dtype() == DType::f32 && node.input(1).dtype() == DType::f32 &&
         !((x.is(op::elementwise) || x.is(op::dequantize)) && node.input(1).is(op::constant));
}

std::unique_ptr<Kernel> compile_quantizing(const Node& /*node*/) { return std::make_unique<ConversionKernel>(); }

}  // namespace cntk::cpu
