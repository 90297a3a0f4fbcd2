#include "formats/plan/seal.h"

#include <algorithm>
#include <cstring>

#include "base/cache_folder.h"
#include "base/tensor.h"
#include "base/thread_pool.h"

namespace cntk::plan {

std::optional<AesBlock> users_key(bool makes_one) {
  AesBlock key{};
  return read_secret("plan.key", key, makes_one) ? std::optional(key) : std::nullopt;
}

// Each piece is read while its copy is still in the cache. Its nonce is its number, from 1.
AesBlock seal_of(const AesBlock& key, std::string summary, const FileBytes& body, char* copy) {
  constexpr int64_t kPiece = 256 << 10;
  constexpr int64_t kPiecesForAThread = 32;
  constexpr int kMostThreads = 4;
  const int64_t pieces = ceil_div(std::ssize(body.bytes), kPiece);
  std::vector<AesBlock> tags(pieces);
  const auto threads =
      static_cast<int>(std::clamp<int64_t>(pieces / kPiecesForAThread, 1, std::min(available_cores(), kMostThreads)));
  ThreadPool(threads).run(threads, [&](int thread) {
    for (int64_t index = pieces * thread / threads; index < pieces * (thread + 1) / threads; ++index) {
      std::string_view piece = body.bytes.substr(index * kPiece, kPiece);
      if (copy != nullptr) {
        piece.copy(copy + index * kPiece, kPiece);
        body.evict(piece);
        piece = {copy + index * kPiece, piece.size()};
      }
      AesBlock nonce{};
      const int64_t number = index + 1;
      std::memcpy(nonce.data(), &number, sizeof number);
      tags[index] = aegis_mac(key, nonce, piece);
    }
  });
  for (const AesBlock& tag : tags) summary.append(tag.begin(), tag.end());
  return aegis_mac(key, {}, summary);
}

}  // namespace cntk::plan
