#include "base/fork.h"

#include <pthread.h>

#include "base/fork_guard.h"

namespace cntk {
namespace {

int depth = 0;  // It changes only while the process has one thread.

void in_parent() { ForkGuard::after_fork(false); }

void in_child() {
  ++depth;
  ForkGuard::after_fork(true);
}

[[maybe_unused]] const int kIsWatching = pthread_atfork(ForkGuard::before_fork, in_parent, in_child);

}  // namespace

int fork_depth() { return depth; }

}  // namespace cntk
