#include "base/subnormals.h"

#include <utility>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace cntk {
namespace {

/// Makes `wanted` the bits that we have added to the caller's mode. Returns those from before.
unsigned add_to_mode([[maybe_unused]] unsigned wanted) {
#ifdef __SSE__
  thread_local unsigned added = 0;
  const unsigned callers = _mm_getcsr() & ~added;
  _mm_setcsr(callers | wanted);
  return std::exchange(added, wanted & ~callers);
#else
  return 0;
#endif
}

constexpr unsigned kFlushResultsAndOperands = 0x8040;

}  // namespace

WithoutSubnormals::WithoutSubnormals() : added_before_(add_to_mode(kFlushResultsAndOperands)) {}
WithoutSubnormals::~WithoutSubnormals() { add_to_mode(added_before_); }

CallersFloatMode::CallersFloatMode() : added_before_(add_to_mode(0)) {}
CallersFloatMode::~CallersFloatMode() { add_to_mode(added_before_); }

}  // namespace cntk
