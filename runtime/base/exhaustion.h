#pragma once

#include <exception>
#include <new>
#include <system_error>

namespace cntk {

/// What to say if the exception means that memory has run out, and otherwise null. It allocates nothing.
inline const char* exhaustion_message(const std::exception& error) noexcept {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return "out of memory";
  // A thread that can't be started does not say which limit it has met.
  const auto* refusal = dynamic_cast<const std::system_error*>(&error);
  const bool is_thread = refusal != nullptr && refusal->code() == std::errc::resource_unavailable_try_again;
  return is_thread ? "out of memory, or at the limit on threads" : nullptr;
}

}  // namespace cntk
