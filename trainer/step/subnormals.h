#pragma once

#include <cfenv>

namespace cntk {

/// While it lasts, this thread and those that it starts take numbers too small for full precision as zero.
/// A learner's averages decay into that range for each weight that is rarely used, and many x86 processors take a
/// hundred times as long there.
class WithoutSubnormals {
 public:
  WithoutSubnormals();
  WithoutSubnormals(const WithoutSubnormals&) = delete;
  WithoutSubnormals& operator=(const WithoutSubnormals&) = delete;
  ~WithoutSubnormals() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

}  // namespace cntk
