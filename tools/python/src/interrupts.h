#pragma once

#include <functional>

namespace cntk::python {

/// Runs `work` without the GIL. On the main thread, Ctrl-C calls `set_cancelled(true)` from a signal handler, upon
/// which the work must throw Cancelled. Python's handler then raises its exception or, if it has none, the work is
/// repeated.
void run_interruptibly(const std::function<void()>& work, const std::function<void(bool)>& set_cancelled);

/// With the GIL: cancels what run_interruptibly() is doing on every thread.
void cancel_all_work();

/// With the GIL, on import and in the child of a fork.
void note_main_thread();

}  // namespace cntk::python
