#pragma once

#include "formats/plan/reader.h"

namespace cntk::converter {

std::string to_plan(std::string_view source, const plan::Compiled& compiled, std::string_view device_name);

}  // namespace cntk::converter
