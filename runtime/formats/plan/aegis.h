#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cntk::plan {

using AesBlock = std::array<uint8_t, 16>;

/// AEGISMAC-128L with a tag of 128 bits, from the IETF's specification of AEGIS. Nobody can make the tag of other bytes
/// without the key, and a nonce may be used again. It is as fast as reading memory, which no hash of that strength is.
AesBlock aegis_mac(const AesBlock& key, const AesBlock& nonce, std::string_view bytes);

}  // namespace cntk::plan
