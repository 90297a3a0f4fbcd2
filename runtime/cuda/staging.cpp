#include "cuda/staging.h"

#include <cstring>

#include "cuda/owned.h"

namespace cntk::cuda {
namespace {

constexpr std::string_view kDoing = "copying data";
/// So many fill a fifth-generation PCIe link.
constexpr int kMostThreads = 8;

}  // namespace

std::shared_ptr<std::byte> allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "allocating host memory");
  return owned(static_cast<std::byte*>(memory), cudaFreeHost);
}

Staging::Staging(int threads) : pool_(std::clamp(threads, 1, kMostThreads)) {}

const void* Staging::small_copy(const void* from, size_t bytes) {
  constexpr size_t kRoom = 4 * kMostSmallBytes;
  constexpr int64_t kCacheLine = 64;
  if (small_used_ + bytes > kRoom) return nullptr;
  if (!small_) small_ = allocate_pinned(kRoom);
  std::byte* place = small_.get() + small_used_;
  small_used_ += round_up(static_cast<int64_t>(bytes), kCacheLine);
  return std::memcpy(place, from, bytes);
}

void Staging::upload(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  constexpr size_t kPieceBytes = 4 << 20;
  if (!pieces_.back().crossed) {
    const std::shared_ptr<std::byte> all = allocate_pinned(pieces_.size() * kPieceBytes);
    for (size_t i = 0; i < pieces_.size(); ++i) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), kDoing);
      pieces_[i] = {{all, all.get() + i * kPieceBytes}, owned(event, cudaEventDestroy)};
    }
  }
  // Nothing overlaps with filling the first piece, or with the last one's crossing.
  constexpr size_t kLeastBytes = 512 << 10;
  const size_t step = std::clamp(bytes / 4, kLeastBytes, kPieceBytes);
  for (size_t done = 0; done < bytes; done += step) {
    const Piece& piece = pieces_[turn_++ % pieces_.size()];
    const size_t count = std::min(step, bytes - done);
    check(cudaEventSynchronize(piece.crossed.get()), kDoing);
    constexpr int64_t kBytesForAUnitOfWork = 8;
    const int members = pool_.members_for(static_cast<int64_t>(count) / kBytesForAUnitOfWork);
    pool_.run(members, [&](int member) {
      const size_t begin = count * member / members;
      std::memcpy(piece.memory.get() + begin, static_cast<const std::byte*>(from) + done + begin,
                  count * (member + 1) / members - begin);
    });
    check(
        cudaMemcpyAsync(static_cast<std::byte*>(to) + done, piece.memory.get(), count, cudaMemcpyHostToDevice, stream),
        kDoing);
    check(cudaEventRecord(piece.crossed.get(), stream), kDoing);
  }
}

}  // namespace cntk::cuda
