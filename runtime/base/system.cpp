#include "base/system.h"

#include <algorithm>
#include <new>

#include "base/platform.h"
#include "base/process.h"
#include "base/tensor.h"
#include "base/thread_pool.h"

namespace cntk {
namespace {

int allowed_core_count() { return std::max(1, static_cast<int>(allowed_cores().count())); }

}  // namespace

int available_cores() {
  static const int kQuota = cpu_quota();
  return std::min(allowed_core_count(), kQuota);
}

int threads_for(int asked) { return asked == 0 ? available_cores() : std::min(asked, allowed_core_count()); }

std::shared_ptr<std::byte> allocate_aligned(size_t bytes) {
  // The heap keeps large blocks when they are freed, but pages go back to the system.
  constexpr size_t kSmallestMapped = 1 << 20;
  if (bytes >= kSmallestMapped) {
    void* memory = platform::allocate_pages(bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return {static_cast<std::byte*>(memory), [bytes](std::byte* pages) { platform::free_pages(pages, bytes); }};
  }
  constexpr std::align_val_t kAlignment{64};
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

}  // namespace cntk
