#pragma once

#include <string>
#include <vector>

#include "data/formats/csv.h"
#include "data/formats/image_transform.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace cntk::input {

/// How to read a file of inputs.
struct Options {
  std::string format;  ///< empty to tell from the file's name
  std::string reader;  ///< if the file is a config, where its reader is
  std::string deserializer;
  std::vector<std::string> settings;
  std::vector<std::pair<std::string, std::string>> aliases;
  data::CsvOptions csv;
  data::ImageOptions images;
  /// Each option given that suits only one format, with that format.
  std::vector<std::pair<std::string, std::string>> format_options;

  // Each program has these from options of its own.
  std::vector<std::string> plugins;
  data::Shard shard;
  int threads = 0;
};

void add_options(CLI::App& app, Options& options);
/// Call it after parsing. Throws CLI11's errors. Returns the name of one of these options that was given, if any was.
std::string finish_options(const CLI::App& app, Options& options);

}  // namespace cntk::input
