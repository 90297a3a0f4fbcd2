#include "interrupts.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <list>

#include "exec/device.h"
#include "gil.h"

namespace cntk::python {
namespace {

namespace nb = nanobind;
using Canceller = std::function<void(bool)>;

uint64_t main_thread = 0;
std::atomic<PyOS_sighandler_t> pythons_handler = nullptr;
std::atomic<const Canceller*> current_canceller = nullptr;
std::list<const Canceller*> cancellers;  // of all threads

void on_interrupt(int number) {
  pythons_handler.load()(number);
  if (const Canceller* cancel = current_canceller) (*cancel)(true);
}

/// signal.signal() puts Python's handler back, which a notebook does before each cell. A system call costs as much as a
/// small model, so we look only now and then.
void stay_in_front_of_python() {
  constexpr std::chrono::milliseconds kPause(10);
  static std::chrono::steady_clock::time_point next_look;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look) return;
  next_look = now + kPause;
  const PyOS_sighandler_t handler = PyOS_getsig(SIGINT);
  if (pythons_handler == nullptr && handler != SIG_DFL && handler != SIG_IGN) pythons_handler = handler;
  if (handler != nullptr && handler == pythons_handler) PyOS_setsig(SIGINT, on_interrupt);
}

/// Made and dropped with the GIL. A user-defined function may run another model, so these nest.
class Listening {
 public:
  Listening(const Canceller& canceller, bool is_main)
      : own_(cancellers.insert(cancellers.end(), &canceller)),
        is_main_(is_main),
        outer_(is_main ? current_canceller.exchange(&canceller) : nullptr) {}
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
  ~Listening() {
    if (is_main_) {
      current_canceller = outer_;
      (**own_)(false);
    }
    cancellers.erase(own_);
  }

 private:
  std::list<const Canceller*>::iterator own_;
  bool is_main_;
  const Canceller* outer_;
};

}  // namespace

void run_interruptibly(const std::function<void()>& work, const Canceller& set_cancelled) {
  const bool is_main = PyThread_get_thread_ident() == main_thread;
  if (is_main) stay_in_front_of_python();
  while (true) {
    try {
      const InCall call;
      const Listening listening(set_cancelled, is_main);
      const WithoutGil released;
      work();
      return;
    } catch (const Cancelled&) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  }
}

void cancel_all_work() {
  for (const Canceller* cancel : cancellers) (*cancel)(true);
}

void note_main_thread() {
  main_thread = nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
}

}  // namespace cntk::python
