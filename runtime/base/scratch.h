// Data that is too large to hold, in files without a name, which vanish with the process.
#pragma once

#include "base/file.h"

namespace cntk {

using ScratchFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// For writing and reading, in the folder of `path`. Null, with errno set, if it can't be made.
ScratchFile scratch_file_beside(const std::string& path);

/// What a command of the shell prints. It is kept in the folder for temporary files. Fails if the command does.
MappedFile output_of(const std::string& command);

}  // namespace cntk
