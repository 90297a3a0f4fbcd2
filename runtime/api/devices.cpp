#include "api/devices.h"

#include <charconv>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "base/version.h"
#include "cpu/device.h"

namespace cntk {
namespace {

/// The module lies beside this library, or in the "lib" beside a program that has the runtime built in.
const DeviceModule& cuda_module() {
  if (CNTK_WITH_CUDA == 0)
    fail_device("this build has no GPU support: no CUDA toolkit with cuDNN was found when it was made");
  const std::string name = format("libcntkeval_cuda{}", kLibraryExtension);
  ModuleEntry entry = nullptr;
  try {
    entry = reinterpret_cast<ModuleEntry>(Library(name).find(kModuleEntry));
  } catch (const Error& error) {
    fail_device("the GPU module, which needs CUDA 13 and cuDNN 9, can't be loaded: {}", error.what());
  }
  const DeviceModule* module = entry(version());
  if (module == nullptr) fail_device("{} does not belong to libcntkeval {}", name, version());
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

Target target_of(const Device& device, DType precision) {
  return {.accepts = [&](const Node& node) { return device.accepts(node); },
          .precision = precision,
          .has_only_half_layers = !device.multiplies_in(precision),
          .fuses_epilogue = [&](const Node& layer) { return device.fuses_epilogue(layer); }};
}

int gpu_count() {
  try {
    return cuda_module().count();
  } catch (const Error&) {
    return 0;
  }
}

std::string describe_system() {
  try {
    return cpu::describe() + cuda_module().describe();
  } catch (const Error& error) {
    return format("{}gpu: none; {}\n", cpu::describe(), error.what());
  }
}

}  // namespace cntk
