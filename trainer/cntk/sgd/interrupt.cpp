#include "sgd/interrupt.h"

#include <atomic>
#include <csignal>

#include "base/process.h"

namespace cntk::sgd {
namespace {

std::atomic<int> noted_signal = 0;

void note(int signal) { noted_signal = signal; }

}  // namespace

DeferredInterrupts::DeferredInterrupts() { handle_interrupts(note); }

DeferredInterrupts::~DeferredInterrupts() { handle_interrupts(SIG_DFL); }

int noted_interrupt() { return noted_signal; }

void stop_if_interrupted() {
  if (const int signal = noted_signal; signal != 0) throw Interrupted{signal};
}

}  // namespace cntk::sgd
