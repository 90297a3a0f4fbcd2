#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cntk/eval.hpp"
#include "data/formats/csv.h"
#include "data/formats/images.h"

namespace cntk::scoring {

struct Options {
  std::string model;
  std::string input;
  std::string output;
  std::string format;  ///< of the input; empty to tell from its name
  std::string reader;  ///< if the input is a config, where its reader is
  std::string deserializer;
  std::vector<std::string> settings;
  eval::ModelOptions load;
  eval::SessionOptions session;
  std::vector<std::pair<std::string, std::string>> aliases;
  std::string labels;
  std::string class_names;
  int64_t top = 0;
  int64_t batch = 0;
  bool bench = false;
  double bench_seconds = 1;
  data::Shard shard;
  data::CsvOptions csv;
  data::ImageOptions images;
  /// Each option given that suits only one format, with that format.
  std::vector<std::pair<std::string, std::string>> format_options;
};

/// Returns the exit status if the command line was all there was to do, or was wrong.
std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options);

}  // namespace cntk::scoring
