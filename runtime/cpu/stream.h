#pragma once

#include <cstring>

#include "base/thread_pool.h"
#include "exec/device.h"

namespace cntk::cpu {

/// Work runs at once, on the session's own threads.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(int threads) : pool_(threads) {}

  std::shared_ptr<std::byte> allocate(size_t bytes, Place /*place*/) override { return allocate_aligned(bytes); }
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void trim() override { pool_.free_scratch(); }
  size_t slice_bytes() const override { return pool_.size() * (size_t{2} << 20U); }

  static ThreadPool& pool_of(Stream& stream) { return static_cast<CpuStream&>(stream).pool_; }

 private:
  ThreadPool pool_;
};

}  // namespace cntk::cpu
