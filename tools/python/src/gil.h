// Use these, and not nanobind's own, to give up or take the GIL.
//
// When Python exits, it ends each other thread where it next takes the GIL, which aborts the process if that is inside
// C++. When it forks, the child keeps the locks of threads that it does not have. So we count the threads that are
// inside a call, and both wait for those to come out, and let no other in.
#pragma once

#include <nanobind/nanobind.h>

namespace cntk::python {

/// Around code that has the GIL, but calls something that may give it up, such as NumPy.
class InCall {
 public:
  InCall();
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
  ~InCall();
};

class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  InCall call_;
  PyThreadState* state_;
};

/// For calling back into Python.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  PyGILState_STATE state_;
  bool was_computing_;
};

/// Call it once, on import.
void watch_exit_and_fork();

}  // namespace cntk::python
