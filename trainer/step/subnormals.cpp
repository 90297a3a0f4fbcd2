#include "step/subnormals.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace cntk {

WithoutSubnormals::WithoutSubnormals() {
  std::fegetenv(&before_);
#ifdef __SSE__
  constexpr unsigned kFlushResultsAndOperands = 0x8040;
  _mm_setcsr(_mm_getcsr() | kFlushResultsAndOperands);
#endif
}

}  // namespace cntk
