#pragma once

#include "converter/samples.h"
#include "input/input_options.h"

namespace cntk::converter {

/// Any file that cntk-eval reads. `producer` is the program that made the model. The options must outlive the result.
DataSet data_set_in(const std::string& path, const input::Options& options, const std::string& producer);

}  // namespace cntk::converter
