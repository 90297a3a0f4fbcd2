#pragma once

#include "converter/samples.h"
#include "formats/read.h"
#include "input/input_options.h"

namespace cntk::converter {

/// Any file that cntk-eval reads. The options must outlive the result.
DataSet data_set_in(const std::string& path, const input::Options& options, const ModelSource& source);

}  // namespace cntk::converter
