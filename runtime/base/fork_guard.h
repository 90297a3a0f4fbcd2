#pragma once

namespace cntk {

/// While one lives, a fork by another thread waits, so that the child finds no lock held and nothing half changed, in
/// our code or in a library's. They may be nested. The first of a thread waits for a fork that is under way.
class ForkGuard {
 public:
  ForkGuard() noexcept;
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // For the system to call, on the thread that forks.
  static void before_fork();
  static void after_fork(bool is_child);
};

}  // namespace cntk
