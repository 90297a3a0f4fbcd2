#include "cuda/device.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include <algorithm>

#include "base/error.h"
#include "cuda/compiler.h"
#include "cuda/decoder_layers.h"
#include "cuda/free_memory.h"
#include "cuda/generic_kernel.h"
#include "cuda/kernels.h"
#include "cuda/map_launch.h"
#include "exec/fallback.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

/// For the operations whose row kernel takes the place of their decomposition.
class RowKernel final : public Kernel {
 public:
  explicit RowKernel(const Gpu& gpu) : gpu_(gpu) {}

  Launch bind(const Call& call, Stream& stream) const override {
    return generic_kernel(gpu_, CudaStream::of(stream), call);
  }

 private:
  const Gpu& gpu_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) : gpu_(index) {}

  std::string name() const override {
    return format("gpu:{} ({})", gpu_.index, static_cast<const char*>(gpu_.properties.name));
  }
  bool shares_host_memory() const override { return false; }
  bool multiplies_in(DType /*half*/) const override { return true; }
  void allow_tf32() override { gpu_.uses_tf32 = gpu_.chip.has_wide_products(); }
  bool uses_tf32() const override { return gpu_.uses_tf32; }
  int stream_count() const override { return 4; }
  bool fuses_epilogue(const Node& layer) const override { return layer.input(kWeights).is(op::constant); }
  bool accepts(const Node& node) const override { return cuda::accepts(node, gpu_.chip); }
  bool overlaps_stages(const Node& scan, DType precision) const override {
    return keeps_cell_on_chip(scan, precision, gpu_.chip);
  }

  std::unique_ptr<Kernel> compile(const Node& node) const override {
    gpu_.activate();
    return with_fallback(*this, compile_tuned(node), [this](const Call& call, Stream& stream) {
      const auto maps = call.node->operation().maps;
      return maps != nullptr ? map_launch(gpu_, CudaStream::of(stream), *call.node, maps(call))
                             : generic_kernel(gpu_, CudaStream::of(stream), call);
    });
  }

  std::shared_ptr<std::byte> upload(const Tensor& constant) const override { return gpu_.upload(constant); }
  std::unique_ptr<Stream> open_stream(int threads) const override {
    return std::make_unique<CudaStream>(gpu_, threads);
  }

 private:
  /// Null for operations that describe their own work, as maps or as a portable kernel.
  std::unique_ptr<Kernel> compile_tuned(const Node& node) const {
    if (accepts_decoder_layer(node, gpu_.chip)) return compile_decoder_layer(*this, gpu_, node);
    if (accepts_layer(node, gpu_.chip)) return compile_layer(gpu_, node);
    if (accepts_matmul(node)) return compile_matmul(gpu_, node);
    if (accepts_depthwise(node)) return compile_depthwise(gpu_, node);
    if (accepts_convolution(node)) return compile_convolution(gpu_, node);
    if (accepts_columns(node)) return compile_columns(gpu_);
    if (accepts_cell(node, gpu_.chip)) return compile_cell(gpu_, node);
    return has_row_kernel(node) ? std::make_unique<RowKernel>(gpu_) : nullptr;
  }

  Gpu gpu_;
};

}  // namespace

bool accepts(const Node& node, const Chip& chip) {
  return accepts_matmul(node) || accepts_convolution(node) || accepts_columns(node) || accepts_cell(node, chip) ||
         has_row_kernel(node) || accepts_decoder_layer(node, chip);
}

std::unique_ptr<Device> open_device(int index) {
  return std::make_unique<CudaDevice>(index < 0 ? freest_gpu(count_devices()) : index);
}

int count_devices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::string describe() {
  const auto dotted = [](size_t version) {
    return format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  std::string text = format("CUDA {}.{}, cuBLASLt {}, cuDNN {}\n", compiler_version() / 1000,
                            compiler_version() % 1000 / 10, dotted(cublasLtGetVersion()), dotted(cudnnGetVersion()));
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess)
    return format("{}gpu: none; {}\n", text, cudaGetErrorString(status));
  for (int i = 0; i < count; ++i) {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, i), "looking at a GPU");
    text += format("gpu:{}: {}, sm_{}{}, {} MiB\n", i, static_cast<const char*>(card.name), card.major, card.minor,
                   card.totalGlobalMem >> 20U);
  }
  return text;
}

}  // namespace cntk::cuda
