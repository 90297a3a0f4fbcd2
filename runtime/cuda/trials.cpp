#include "cuda/trials.h"

namespace cntk::cuda {

Trials::Trials(const Gpu& gpu, CudaStream& stream, const Call& call) : gpu_(gpu), stream_(stream) {
  for (size_t i = 0; i <= call.in.size(); ++i) {
    const size_t bytes = i < call.in.size() ? element_count(call.in[i]) * size_of(call.input_type(i))
                                            : element_count(call.out[0]) * size_of(call.output_type());
    pointers_.push_back(memory_.emplace_back(gpu.allocate(bytes)).get());
    // A byte that makes a small number in every type.
    constexpr int kFiller = 0x2c;
    stream.fill(pointers_.back(), kFiller, bytes);
  }
}

float Trials::milliseconds(const Launch& launch) const {
  const std::shared_ptr<std::byte> scratch = gpu_.allocate(launch.scratch_bytes);
  return stream_.time([&] { launch.run({pointers_.data(), pointers_.size() - 1, scratch.get()}); });
}

}  // namespace cntk::cuda
