#pragma once

#include "action.h"

namespace cntk::sgd {

/// What --check has found wrong. It goes on past each fault, so that one run lists them all.
class Faults {
 public:
  /// False if `work` has failed.
  bool attempt(const std::function<void()>& work);
  /// Stands in for an action whose keys can't be read, and checks its readers and its network each on its own.
  std::unique_ptr<Action> parts_of(const Config& command, Log& log);
  /// Fails with all of them, if there are any.
  void raise() const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace cntk::sgd
