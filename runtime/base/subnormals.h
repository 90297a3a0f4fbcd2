#pragma once

namespace cntk {

/// While it lasts, this thread and those that it starts take numbers too small for full precision as zero.
/// A learner's averages decay into that range for each weight that is rarely used, and many x86 processors take a
/// hundred times as long there.
class WithoutSubnormals {
 public:
  WithoutSubnormals();
  WithoutSubnormals(const WithoutSubnormals&) = delete;
  WithoutSubnormals& operator=(const WithoutSubnormals&) = delete;
  ~WithoutSubnormals();

 private:
  unsigned added_before_;
};

/// Undoes any WithoutSubnormals of this thread while it lasts, for code that is not ours.
class CallersFloatMode {
 public:
  CallersFloatMode();
  CallersFloatMode(const CallersFloatMode&) = delete;
  CallersFloatMode& operator=(const CallersFloatMode&) = delete;
  ~CallersFloatMode();

 private:
  unsigned added_before_;
};

}  // namespace cntk
