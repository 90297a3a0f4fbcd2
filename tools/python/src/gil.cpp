#include "gil.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "base/stopwatch.h"
#include "interrupts.h"

namespace cntk::python {
namespace {

namespace nb = nanobind;

constexpr std::chrono::milliseconds kPause(1);

// The GIL guards these.
int calls = 0;
int computing = 0;  ///< threads that have given up the GIL in a call
int closers = 0;    ///< threads that are about to fork or exit
bool has_run_exit_functions = false;
bool is_exiting = false;

thread_local int own_calls = 0;
thread_local bool is_computing = false;
thread_local bool is_closer = false;

/// The thread that exits no longer waits for the others.
std::atomic<bool> is_gone = false;

[[noreturn]] void hang() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

void hang_if_gone() {
  if (is_gone && !is_closer) hang();
}

/// Returns what it was before.
bool set_computing(bool now) {
  computing += static_cast<int>(now) - static_cast<int>(is_computing);
  return std::exchange(is_computing, now);
}

/// Lets others have the GIL for a moment, or for good if another thread is exiting.
void pause() {
  const bool stays = is_exiting && !is_closer;
  PyThreadState* state = PyEval_SaveThread();
  if (stays) hang();
  std::this_thread::sleep_for(kPause);
  hang_if_gone();
  PyEval_RestoreThread(state);
}

/// A user's function may be waiting for this very thread, or for what never comes, and others for that function's turn.
void close_and_wait() {
  constexpr double kSecondsForUsersCode = 2;
  constexpr double kSecondsForOurs = 60;
  ++closers;
  is_closer = true;
  for (const Stopwatch waited;
       calls > own_calls && waited.seconds() < (computing > 0 ? kSecondsForOurs : kSecondsForUsersCode);)
    pause();
}

void reopen() { closers -= static_cast<int>(std::exchange(is_closer, false)); }

void reopen_in_child() {
  calls = own_calls;
  computing = closers = 0;
  is_closer = false;
  note_main_thread();
}

void close_for_good(void* /*capsule*/) noexcept {
  if (!has_run_exit_functions) return;  // multiprocessing drops the parent's in a child.
  is_exiting = true;
  cancel_all_work();
  close_and_wait();
  is_gone = true;
}

}  // namespace

InCall::InCall() {
  while (closers > 0 && own_calls == 0 && !is_closer) pause();
  ++calls;
  ++own_calls;
}

InCall::~InCall() {
  --calls;
  --own_calls;
}

WithoutGil::WithoutGil() {
  set_computing(true);
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  hang_if_gone();
  PyEval_RestoreThread(state_);
  set_computing(false);
}

WithGil::WithGil() {
  const bool has_gil = !is_computing && PyGILState_GetThisThreadState() != nullptr;
  if (!has_gil) hang_if_gone();
  state_ = PyGILState_Ensure();
  was_computing_ = set_computing(false);
}

WithGil::~WithGil() {
  set_computing(was_computing_);
  PyGILState_Release(state_);
}

void watch_exit_and_fork() {
  // An exit function may still wait for a thread's work. Their arguments are dropped when the last has run.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) { has_run_exit_functions = true; }),
                                                  nb::capsule(&is_exiting, close_for_good));
  const nb::module_ os = nb::module_::import_("os");
  if (!nb::hasattr(os, "register_at_fork")) return;
  os.attr("register_at_fork")(nb::arg("before") = nb::cpp_function(close_and_wait),
                              nb::arg("after_in_parent") = nb::cpp_function(reopen),
                              nb::arg("after_in_child") = nb::cpp_function(reopen_in_child));
}

}  // namespace cntk::python
