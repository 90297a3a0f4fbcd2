#include "cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "cuda/embedded.h"

namespace cntk::cuda {
namespace {

namespace fs = std::filesystem;

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail_device("NVRTC failed: {}", nvrtcGetErrorString(status));
}

std::string hash_of(std::string_view text) { return cntk::format("{:016x}", std::hash<std::string_view>{}(text)); }

/// Empty if there is no place for one.
fs::path cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe): we never set any
  if (const char* folder = std::getenv("CNTK_CACHE")) return folder;
  if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && *folder != 0)
    return fs::path(folder) / "cntk";
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home == nullptr ? fs::path() : fs::path(home) / ".cache" / "cntk";
}

void forget_oldest(const fs::path& folder) {
  constexpr size_t kMostFiles = 4096;
  std::vector<fs::directory_entry> files;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".kernel") files.push_back(file);
  }
  if (files.size() <= kMostFiles) return;
  std::vector<std::pair<fs::file_time_type, fs::path>> by_age;
  by_age.reserve(files.size());
  for (const fs::directory_entry& file : files) by_age.emplace_back(file.last_write_time(), file.path());
  std::ranges::sort(by_age);
  for (size_t i = 0; i < kMostFiles / 2; ++i) fs::remove(by_age[i].second);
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
  const std::string text = std::string(prelude_text) + source;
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

// A file holds all that went into the code, then the code's hash, and then the code. So neither a clash of names nor a
// damaged file can give a wrong kernel.
std::string compile_cached(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile(source, architecture);
  const std::string key = cntk::format("{} {}\n{}{}", compiler_version(), architecture, prelude_text, source);
  const std::string name = hash_of(key);
  const fs::path path = folder / (name + ".kernel");
  // NOLINTBEGIN(bugprone-empty-catch): see the contract
  try {
    const MappedFile file(path);
    const std::string_view code = file.bytes().substr(key.size() + name.size());
    if (file.bytes().starts_with(key + hash_of(code))) return std::string(code);
  } catch (const std::exception&) {
  }
  std::string code = compile(source, architecture);
  try {
    fs::create_directories(folder);
    forget_oldest(folder);
    AtomicFile file(path);
    file.write(key + hash_of(code) + code);
    file.commit();
  } catch (const std::exception&) {
  }
  // NOLINTEND(bugprone-empty-catch)
  return code;
}

}  // namespace cntk::cuda
