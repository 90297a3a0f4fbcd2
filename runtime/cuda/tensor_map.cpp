#include "cuda/tensor_map.h"

#include <cuda.h>

#include <array>

#include "base/error.h"
#include "cuda/gpu.h"

namespace cntk::cuda {
namespace {

constexpr int64_t kElementBytes = 2;

/// The module does not link to the driver, so that it loads where there is none.
template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kFirstWithTensorMaps = 12000;
  void* found = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &found, kFirstWithTensorMaps, cudaEnableDefault), "describing a tensor");
  if (found == nullptr) fail_device("the NVIDIA driver lacks {}", name);
  return reinterpret_cast<Function*>(found);
}

struct Dense {
  explicit Dense(const Ints& given) : sizes(given.begin(), given.end()) {
    for (const int64_t size : given) strides.push_back(bytes *= size);
  }

  std::vector<cuuint64_t> sizes, strides;
  cuuint64_t bytes = kElementBytes;
};

CUtensorMapSwizzle swizzle_for(int64_t line) {
  return line == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : line == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

void check_encoding(CUresult status) {
  if (status != CUDA_SUCCESS)
    fail_device("the NVIDIA driver can't describe a tensor (error {})", static_cast<int>(status));
}

}  // namespace

TensorMap map_of_boxes(const void* elements, const Ints& sizes, const Ints& box) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const Dense tensor(sizes);
  const std::vector<cuuint32_t> box_sizes(box.begin(), box.end());
  const std::vector<cuuint32_t> steps(box.size(), 1);
  TensorMap map{};
  check_encoding(encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
                        const_cast<void*>(elements), tensor.sizes.data(), tensor.strides.data(), box_sizes.data(),
                        steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_for(box[0]),
                        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

TensorMap map_of_windows(const void* elements, const Ints& sizes, Sweep across, Sweep down, int64_t channels,
                         int64_t pixels) {
  static const auto encode = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const Dense tensor(sizes);
  const std::array first{across.first, down.first};
  const std::array last{across.last, down.last};
  const std::array<cuuint32_t, 4> steps{1, static_cast<cuuint32_t>(across.stride), static_cast<cuuint32_t>(down.stride),
                                        1};
  TensorMap map{};
  check_encoding(encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
                        const_cast<void*>(elements), tensor.sizes.data(), tensor.strides.data(), first.data(),
                        last.data(), channels, pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                        swizzle_for(channels), CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  // Drivers up to CUDA 13.1 set a bit that is wrong for tensors under 128 KiB. NVIDIA's CUTLASS clears it too.
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "describing a tensor");
  if (driver <= 13010 && tensor.bytes < (128U << 10U)) map.opaque[1] &= ~(uint64_t{1} << 21U);
  return map;
}

}  // namespace cntk::cuda
