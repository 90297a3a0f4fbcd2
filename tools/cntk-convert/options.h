#pragma once

#include "converter/convert.h"
#include "input/input_options.h"

namespace cntk::converter {

struct Options {
  std::vector<std::string> models;
  std::string output;
  Settings settings;
  /// The file to verify on, or empty for seeded inputs.
  std::optional<std::string> verify;
  std::string calibration;  ///< the file of typical inputs
  input::Options input;     ///< how to read either
  bool overwrite = false;
  bool info = false;
  bool json = false;
  std::string weights;
  std::string dot;
};

/// Returns the exit status if the command line was all there was to do, or was wrong.
std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options);

}  // namespace cntk::converter
