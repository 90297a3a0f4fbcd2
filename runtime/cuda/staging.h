#pragma once

#include <array>

#include "base/thread_pool.h"
#include "cuda/gpu.h"

namespace cntk::cuda {

std::shared_ptr<std::byte> allocate_pinned(size_t bytes);

/// Pinned memory through which a stream takes the host's ordinary memory, which the card can't read. The driver has its
/// own, but fills it on one thread, and waits for the stream.
class Staging {
 public:
  static constexpr size_t kMostSmallBytes = 64 << 10;

  explicit Staging(int threads);

  /// A pinned copy of a few bytes, which lasts until clear(). Null if there is no room.
  const void* small_copy(const void* from, size_t bytes);
  /// Once the stream has finished.
  void clear() { small_used_ = 0; }

  /// Copies a piece while the last one crosses. The source is free on return.
  void upload(void* to, const void* from, size_t bytes, cudaStream_t stream);

 private:
  struct Piece {
    std::shared_ptr<std::byte> memory;
    std::shared_ptr<CUevent_st> crossed;
  };

  std::shared_ptr<std::byte> small_;
  size_t small_used_ = 0;
  ThreadPool pool_;
  std::array<Piece, 4> pieces_;
  size_t turn_ = 0;
};

}  // namespace cntk::cuda
