// The one export of libcntkeval_cuda.
#include "base/version.h"
#include "cuda/device.h"

extern "C" __attribute__((visibility("default"))) const cntk::DeviceModule* cntk_device_module_1(const char* build) {
  static constexpr cntk::DeviceModule kModule{cntk::cuda::open_device, cntk::cuda::describe, cntk::cuda::count_devices};
  return std::string_view(build) == cntk::version() ? &kModule : nullptr;
}
