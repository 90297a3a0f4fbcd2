#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace cntk {

/// Where we keep what is this user's own and can be made again. It need not exist. Empty if there is no place for one.
std::string cache_folder();

/// Fills `secret` from the file of this name there. With `makes_one`, a missing file is first made of random bytes, for
/// only this user to read. False if that can't be done.
bool read_secret(const std::string& name, std::span<uint8_t> secret, bool makes_one);

}  // namespace cntk
