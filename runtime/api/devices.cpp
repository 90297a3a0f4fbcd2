#include "api/devices.h"

#include <dlfcn.h>

#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "base/version.h"
#include "cpu/device.h"

namespace cntk {
namespace {

/// The module lies beside this library, or in the "lib" beside a program that has the runtime built in. It is never
/// closed, because CUDA's own threads outlive any model.
const DeviceModule& cuda_module() {
  if (CNTK_WITH_CUDA == 0)
    fail_device("this build has no GPU support: no CUDA toolkit with cuDNN was found when it was made");
  void* library = dlopen("libcntkeval_cuda.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the message is kept for each thread
    fail_device("the GPU module, which needs CUDA 13 and cuDNN 9, can't be loaded: {}", dlerror());
  }
  const auto entry = reinterpret_cast<ModuleEntry>(dlsym(library, kModuleEntry));
  const DeviceModule* module = entry == nullptr ? nullptr : entry(version());
  if (module == nullptr) fail_device("libcntkeval_cuda.so does not belong to libcntkeval {}", version());
  return *module;
}

}  // namespace

std::unique_ptr<Device> open_device(std::string_view name) {
  if (name == "cpu") return cpu::open_device();
  if (name == "gpu") return cuda_module().open(0);
  constexpr std::string_view kPrefix = "gpu:";
  int index = -1;
  if (!name.starts_with(kPrefix) ||
      std::from_chars(name.data() + kPrefix.size(), name.end(), index).ptr != name.end() || index < 0) {
    fail("{} is not a device; expected cpu, gpu or gpu:N", quote(name));
  }
  return cuda_module().open(index);
}

std::unique_ptr<Device> open_freest_gpu() { return cuda_module().open(-1); }

std::string describe_system() {
  try {
    return cpu::describe() + cuda_module().describe();
  } catch (const Error& error) {
    return format("{}gpu: none; {}\n", cpu::describe(), error.what());
  }
}

}  // namespace cntk
