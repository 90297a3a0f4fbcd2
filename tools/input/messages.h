// To standard error, from any thread. Each is said once, though a file may be read several times.
#pragma once

#include <string>

namespace cntk::input {

void warn(const std::string& message);
/// What the user should know, though nothing is wrong.
void tell(const std::string& message);

}  // namespace cntk::input
