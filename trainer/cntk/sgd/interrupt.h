#pragma once

namespace cntk::sgd {

/// The user or a scheduler has asked the program to stop.
struct Interrupted {
  int signal;
};

/// While one lives, a first SIGINT or SIGTERM is only noted, so that work can be saved. A second ends the program.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
  ~DeferredInterrupts();
};

/// 0 if there is none.
int noted_interrupt();
/// Throws Interrupted if a signal has been noted.
void stop_if_interrupted();

}  // namespace cntk::sgd
