#include "base/error.h"

#include <fmt/format.h>

namespace cntk {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace cntk
