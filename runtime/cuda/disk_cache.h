#pragma once

#include <functional>
#include <string>

namespace cntk::cuda {

/// What make() gave for this key in an earlier process, or else gives now. The key holds all that goes into the result.
/// An empty result stands for a failure, and is not kept.
/// The folder is bounded: $CNTK_CACHE, or else cntk under $XDG_CACHE_HOME or ~/.cache. It only saves time, so a failure
/// to use it is ignored.
std::string cached_on_disk(const std::string& key, const std::function<std::string()>& make);

}  // namespace cntk::cuda
