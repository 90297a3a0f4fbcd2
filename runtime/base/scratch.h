// Data that is too large to hold, in files without a name, which vanish with the process.
#pragma once

#include "base/file.h"
#include "base/file_system.h"

namespace cntk {

/// For writing and reading, in the folder of `path`. Null, with errno set, if it can't be made.
OpenFile scratch_file_beside(const std::string& path);

/// What a command of the shell prints. It is kept in the folder for temporary files. Fails if the command does.
FileBytes output_of(const std::string& command);

}  // namespace cntk
