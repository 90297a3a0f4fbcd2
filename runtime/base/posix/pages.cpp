#include "base/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

namespace cntk {
namespace {

constexpr size_t kHugePage = 2 << 20;

/// Being preempted does not count.
double own_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

/// In one call, rather than a fault for each. The kernel may still join them later.
void take_small_pages(std::byte* memory, size_t bytes) {
  constexpr int kPopulateWrite = 23;  // Linux 5.14 has it, and our oldest headers don't.
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  madvise(memory, bytes, kPopulateWrite);
  madvise(memory, bytes, MADV_HUGEPAGE);
}

}  // namespace

// A huge page that is at hand costs a sixth of as many small ones. One that the kernel must make by compacting memory,
// or that a hypervisor has taken back, costs seven times as much as they do, and the next is likely to be as dear.
void prefault(std::byte* memory, size_t bytes) {
  constexpr double kDearSeconds = 1.5e-3;
  constexpr int kSkippedAfterADearOne = 32;
  static std::atomic<int> to_skip = 0;
  if (bytes < kHugePage / 2) return;
  for (const std::byte* end = memory + bytes; memory < end;) {
    const size_t size = std::min<size_t>(kHugePage - reinterpret_cast<uintptr_t>(memory) % kHugePage, end - memory);
    if (size < kHugePage) {
      take_small_pages(memory, size);
    } else if (to_skip > 0) {
      --to_skip;
      take_small_pages(memory, size);
    } else {
      const double start = own_seconds();
      *static_cast<volatile std::byte*>(memory) = {};
      if (own_seconds() - start > kDearSeconds) to_skip = kSkippedAfterADearOne;
    }
    memory += size;
  }
}

}  // namespace cntk
