#include "base/fork.h"

#include <pthread.h>

namespace cntk {
namespace {

int depth = 0;  // It changes only while the process has one thread.
[[maybe_unused]] const int kIsCounting = pthread_atfork(nullptr, nullptr, [] { ++depth; });

}  // namespace

int fork_depth() { return depth; }

}  // namespace cntk
