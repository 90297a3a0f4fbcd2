#include "base/subnormals.h"

#include <utility>

#include "base/processor.h"

namespace cntk {
namespace {

/// Makes `wanted` the bits that we have added to the caller's mode. Returns those from before.
unsigned add_to_mode(uint64_t wanted) {
  thread_local unsigned added = 0;
  const uint64_t callers = processor::float_mode() & ~uint64_t{added};
  processor::set_float_mode(callers | wanted);
  return std::exchange(added, static_cast<unsigned>(wanted & ~callers));
}

}  // namespace

WithoutSubnormals::WithoutSubnormals() : added_before_(add_to_mode(processor::kFlushToZero)) {}
WithoutSubnormals::~WithoutSubnormals() { add_to_mode(added_before_); }

CallersFloatMode::CallersFloatMode() : added_before_(add_to_mode(0)) {}
CallersFloatMode::~CallersFloatMode() { add_to_mode(added_before_); }

}  // namespace cntk
