#pragma once

#include <string>

namespace cntk::cuda {

// An architecture is a compute capability without its point, such as 90. None of this needs a GPU.

void check_can_compile_for(int architecture, std::string_view card);

/// Machine code for generated source, which gets device/prelude.cuh and device/arguments.h in front.
std::string compile(const std::string& source, int architecture);

/// The same, through the cache on disk.
std::string compile_cached(const std::string& source, int architecture);

/// Such as 13000.
int compiler_version();

}  // namespace cntk::cuda
