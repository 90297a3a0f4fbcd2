#include "exec/plain_launch.h"

#include "base/thread_pool.h"
#include "ops/portable.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

template <class Job>
void split(ThreadPool* pool, int64_t count, int64_t work_per_item, const Job& job) {
  if (pool == nullptr) return job(0, count);
  pool->for_ranges(count, work_per_item, job);
}

}  // namespace

Launch plain_launch(const Call& call, ThreadPool* pool) {
  const Operation& operation = call.node->operation();
  if (operation.host != nullptr)
    return {[call](const Buffers& buffers) { call.node->operation().host(call, buffers); }};
  if (operation.maps != nullptr) {
    return {[pool, maps = operation.maps(call)](const Buffers& buffers) {
      constexpr int64_t kWorkPerInstruction = 8;
      for (const StridedMap& map : maps) {
        split(pool, map.size, std::ssize(map.code.code) * kWorkPerInstruction,
              [&](int64_t begin, int64_t end) { run_map(map, buffers, begin, end); });
      }
    }};
  }
  if (operation.portable == nullptr) refuse("{} has no kernel for the host", operation.name);
  return {[pool, kernel = operation.portable(call)](const Buffers& buffers) {
    split(pool, kernel.items, kernel.work_per_item,
          [&](int64_t begin, int64_t end) { kernel.run(kernel.settings.data(), buffers.pointers, begin, end); });
  }};
}

}  // namespace cntk
