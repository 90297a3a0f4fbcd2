#include "cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/error.h"
#include "cuda/disk_cache.h"
#include "cuda/embedded.h"

namespace cntk::cuda {
namespace {

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail_device("NVRTC failed: {}", nvrtcGetErrorString(status));
}

std::string with_prelude(const std::string& source) {
  return cntk::format("{}{}using namespace cntk::cuda;\n{}", prelude_text, arguments_text, source);
}

}  // namespace

int compiler_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return major * 1000 + minor * 10;
}

void check_can_compile_for(int architecture, std::string_view card) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> supported(count);
  check(nvrtcGetSupportedArchs(supported.data()));
  if (std::ranges::count(supported, architecture) != 0) return;
  fail_device("the {} (sm_{}) is not among the GPUs that this CUDA toolkit knows, sm_{} to sm_{}", card, architecture,
              supported.front(), supported.back());
}

std::string compile(const std::string& source, int architecture) {
  const std::string text = with_prelude(source);
  nvrtcProgram created = nullptr;
  check(nvrtcCreateProgram(&created, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::shared_ptr<_nvrtcProgram> program(created, [](nvrtcProgram done) { nvrtcDestroyProgram(&done); });

  // Hopper's matrix instructions are in a target of their own.
  const std::string target = cntk::format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  const std::array options{target.c_str(), "--std=c++20", "--device-as-default-execution-space"};
  size_t size = 0;
  if (nvrtcCompileProgram(created, options.size(), options.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(created, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(created, log.data()));
    fail_device("NVRTC can't compile a kernel: {}", log.c_str());
  }
  check(nvrtcGetCUBINSize(created, &size));
  std::string code(size, '\0');
  check(nvrtcGetCUBIN(created, code.data()));
  return code;
}

std::string compile_cached(const std::string& source, int architecture) {
  return cached_on_disk(cntk::format("{} {}\n{}", compiler_version(), architecture, with_prelude(source)),
                        [&] { return compile(source, architecture); });
}

}  // namespace cntk::cuda
