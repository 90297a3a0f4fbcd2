#pragma once

// The operations of CNTK's V2 library, by its names for them: each is a primitive, or a block of several.
// schema/library.idl has their operands and settings. Shapes and axes are column-major.

#include "functions/function.h"

namespace cntk::operations {

/// A setting that is absent has its default, and one called "rngSeed" that is negative is chosen here.
functions::FunctionPtr apply(const std::string& operation, functions::VariableList operands, Attributes settings = {},
                             const std::string& name = {});

std::vector<std::string> names();

}  // namespace cntk::operations
