#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cntk/eval.hpp"
#include "input/input_options.h"

namespace cntk::scoring {

struct Options {
  std::string model;
  std::string path;  ///< of the input
  input::Options input;
  std::string output;
  eval::ModelOptions load;
  eval::SessionOptions session;
  std::string labels;
  std::string class_names;
  int64_t top = 0;
  bool softmax = false;
  std::optional<int64_t> class_axis;
  std::optional<double> threshold;
  int64_t batch = 0;
  bool bench = false;
  double bench_seconds = 1;
};

/// Returns the exit status if the command line was all there was to do, or was wrong.
std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options);

}  // namespace cntk::scoring
