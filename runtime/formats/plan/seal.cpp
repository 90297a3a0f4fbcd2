#include "formats/plan/seal.h"

#include <algorithm>
#include <cstring>

#include "base/cache_folder.h"
#include "base/pages.h"
#include "base/tensor.h"
#include "base/thread_pool.h"

namespace cntk::plan {

std::optional<AesBlock> users_key(bool makes_one) {
  AesBlock key{};
  return read_secret("plan.key", key, makes_one) ? std::optional(key) : std::nullopt;
}

// Each piece is read while its copy is still in the cache. Its nonce is its number, from 1.
AesBlock seal_of(const AesBlock& key, std::string summary, const FileBytes& body, std::byte* copy) {
  constexpr int64_t kPiece = 256 << 10;
  constexpr int64_t kTask = 32 * kPiece;
  constexpr int kMostThreads = 4;
  const int64_t tasks = ceil_div(std::ssize(body.bytes), kTask);
  std::vector<AesBlock> tags(ceil_div(std::ssize(body.bytes), kPiece));
  const auto threads = static_cast<int>(std::clamp<int64_t>(tasks - 1, 1, std::min(available_cores(), kMostThreads)));
  std::atomic<int64_t> next_task = 0;
  ThreadPool(threads).run(threads, [&](int /*thread*/) {
    for (int64_t task = next_task++; task < tasks; task = next_task++) {
      const std::string_view part = body.bytes.substr(task * kTask, kTask);
      if (copy != nullptr) prefault(copy + task * kTask, part.size());
      for (int64_t at = task * kTask; at < task * kTask + std::ssize(part); at += kPiece) {
        std::string_view piece = body.bytes.substr(at, kPiece);
        if (copy != nullptr)
          piece = {static_cast<char*>(std::memcpy(copy + at, piece.data(), piece.size())), piece.size()};
        AesBlock nonce{};
        const int64_t number = at / kPiece + 1;
        std::memcpy(nonce.data(), &number, sizeof number);
        tags[at / kPiece] = aegis_mac(key, nonce, piece);
      }
      body.evict(part);
    }
  });
  for (const AesBlock& tag : tags) summary.append(tag.begin(), tag.end());
  return aegis_mac(key, {}, summary);
}

}  // namespace cntk::plan
