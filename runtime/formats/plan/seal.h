// A plan's compiled part can't be checked against its model, so it is used only if this user has made it. The seal
// shows that: it is a message authentication code under the user's own key. schema/README.md has the reasons.
#pragma once

#include <optional>

#include "base/file.h"
#include "formats/plan/aegis.h"

namespace cntk::plan {

/// The file `plan.key` in the cache folder. Empty if there is none, and none is to be made or can be.
std::optional<AesBlock> users_key(bool makes_one);

/// Over `summary`, which is what the header says, and `body`. With `copy`, the body is copied there, and the seal is
/// that of the copy, so it holds whatever then happens to the file.
AesBlock seal_of(const AesBlock& key, std::string summary, const FileBytes& body, std::byte* copy = nullptr);

}  // namespace cntk::plan
