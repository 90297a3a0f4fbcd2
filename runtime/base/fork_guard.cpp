#include "base/fork_guard.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "base/stopwatch.h"

namespace cntk {
namespace {

std::atomic<int> guarded_threads = 0;  // other than those that are forking
std::atomic<int> forking_threads = 0;
thread_local int own_guards = 0;

void pause() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

}  // namespace

ForkGuard::ForkGuard() noexcept {
  if (own_guards++ > 0) return;
  for (++guarded_threads; forking_threads > 0; ++guarded_threads) {
    --guarded_threads;
    while (forking_threads > 0) pause();
  }
}

ForkGuard::~ForkGuard() {
  if (--own_guards == 0) --guarded_threads;
}

void ForkGuard::before_fork() {
  // A callback in another thread's call may be waiting for this very thread.
  constexpr double kMostSeconds = 60;
  ++forking_threads;
  // The extra guard lets the host's own handlers of the fork call us.
  if (own_guards++ > 0) --guarded_threads;
  for (const Stopwatch waited; guarded_threads > 0 && waited.seconds() < kMostSeconds;) pause();
}

void ForkGuard::after_fork(bool is_child) {
  if (is_child) guarded_threads = 0;
  if (--own_guards > 0) ++guarded_threads;
  forking_threads -= is_child ? forking_threads.load() : 1;
}

}  // namespace cntk
