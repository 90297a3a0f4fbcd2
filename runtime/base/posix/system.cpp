#include "base/system.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/platform.h"

namespace cntk {

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set any
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

const char* const kLibraryExtension = ".so";

// NOLINTBEGIN(concurrency-mt-unsafe): dlerror() keeps a message for each thread
Library::Library(const std::string& name, bool is_global)
    : handle_(dlopen(name.c_str(), RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL))) {
  if (handle_ == nullptr) fail("{}", dlerror());
}

std::optional<Library> Library::if_present(const std::string& name) try {
  return Library(name);
} catch (const Error& error) {
  // A file that was found, or one that it needs, is reported under another name.
  const std::string_view message = error.what();
  if (message.starts_with(name + ": ") && message.ends_with(std::strerror(ENOENT))) return std::nullopt;
  throw;
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail("{}", dlerror());
  return address;
}
// NOLINTEND(concurrency-mt-unsafe)

bool request_tile_registers() {
#ifdef SYS_arch_prctl
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

namespace platform {

void* allocate_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void free_pages(void* address, size_t bytes) { munmap(address, bytes); }

}  // namespace platform
}  // namespace cntk
