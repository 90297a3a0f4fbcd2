#include "loop/interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace cntk::loop {
namespace {

std::atomic<int> noted_signal = 0;

void note(int signal) { noted_signal = signal; }

/// A signal that the program was started to ignore stays ignored.
void handle_with(void (*handler)(int)) {
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = handler;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

DeferredInterrupts::DeferredInterrupts() { handle_with(note); }

DeferredInterrupts::~DeferredInterrupts() { handle_with(SIG_DFL); }

int noted_interrupt() { return noted_signal; }

void stop_if_interrupted() {
  if (const int signal = noted_signal; signal != 0) throw Interrupted{signal};
}

}  // namespace cntk::loop
