#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>

namespace cntk::data {

/// In lower case, with its dot.
std::string extension_of(std::string_view path);

/// Finds the files that a list names. A path may have backslashes, and `...` stands for the list's folder. A relative
/// one is looked for in the current folder, as in CNTK, and then in the list's. Any thread may ask.
class ListedPaths {
 public:
  /// `warn` hears of the first path that means one file in each of the two.
  ListedPaths(std::string list, std::function<void(const std::string&)> warn)
      : list_(std::move(list)), warn_(std::move(warn)) {}

  std::string find(std::string_view listed) const;

 private:
  std::string list_;
  std::function<void(const std::string&)> warn_;
  mutable std::atomic<bool> has_warned_ = false;
};

}  // namespace cntk::data
