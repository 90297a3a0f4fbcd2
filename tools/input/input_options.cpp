#include "input/input_options.h"

#include <algorithm>

#include "command_line.h"

namespace cntk::input {
namespace {

constexpr const char* kAnyGroup = "Any input";
constexpr const char* kCsvGroup = "CSV input";
constexpr const char* kImageGroup = "Image input";

void set_alias(Options& options, const std::vector<std::string>& pairs) {
  for (const std::string& pair : pairs) {
    const size_t split = pair.find('=');
    if (split == 0 || split == std::string::npos || split + 1 == pair.size())
      throw CLI::ValidationError("--alias", "expected INPUT=STREAM, found " + pair);
    options.aliases.emplace_back(pair.substr(0, split), pair.substr(split + 1));
  }
}

Ints size_in(const std::string& text) {
  constexpr int64_t kLongestSide = 1 << 14;
  Ints sides;
  for (const std::string& word : CLI::detail::split(text, 'x')) {
    if (!CLI::detail::lexical_cast(word, sides.emplace_back())) sides.back() = 0;
  }
  if (sides.empty() || sides.size() > 2 || text.ends_with('x') || std::ranges::min(sides) < 1 ||
      std::ranges::max(sides) > kLongestSide)
    throw CLI::ValidationError("--size", "expected a side or WIDTHxHEIGHT, such as 224 or 640x480, found " + text);
  return {sides[0], sides.back()};
}

void add_general_options(CLI::App& app, Options& options) {
  app.add_option("--format", options.format, "The input's format, where its name does not tell")
      ->check(CLI::IsMember({"ctf", "csv", "npy", "npz", "images"}))
      ->type_name("");
  app.add_option("--reader", options.reader, "The input is a config of cntk-train: read as this command of it does")
      ->excludes("--format")
      ->type_name("COMMAND[.cvReader]");
  app.add_option("--deserializer", options.deserializer, "Read the input with this deserializer of a plug-in")
      ->excludes("--format")
      ->excludes("--reader")
      ->type_name("NAME");
  app.add_option("--set", options.settings, "Set a key of that config or deserializer; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME=VALUE");
  app.add_option_function<std::vector<std::string>>(
         "--alias", [&](const auto& pairs) { set_alias(options, pairs); }, "The stream that feeds an input; repeatable")
      ->allow_extra_args(false)
      ->type_name("INPUT=STREAM");
}

void add_csv_options(CLI::App& app, data::CsvOptions& csv) {
  add_choice(app, "--header", csv.header, {{"yes", true}, {"no", false}}, "Default: a first row of words is a header");
  app.add_option("--columns", csv.columns,
                 "The columns that hold the values: headings, numbers from 1, or ranges such as 2:5")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B:C");
  add_choice(app, "--decimal", csv.decimal_mark, {{"point", '.'}, {"comma", ','}},
             "The decimal mark; the other may separate thousands");
  add_choice(app, "--last-row", csv.ends_in_totals, {{"data", false}, {"totals", true}}, "Totals are left out");
  app.add_option("--id-column", csv.id_column, "The column that names each row in the output")->type_name("COLUMN");
}

void add_image_options(CLI::App& app, data::ImageOptions& images) {
  using Resize = data::Fitting::Mode;
  add_choice(app, "--preset", images.as_torchvision, {{"torchvision", true}},
             "Resize, crop and normalise as its classifiers expect");
  app.add_option_function<std::string>(
         "--size", [&](const auto& text) { images.size = size_in(text); },
         "For a model that leaves it open, or takes a flat image")
      ->type_name("N|WIDTHxHEIGHT");
  app.add_option("--crop", images.crop, "First keep a central square, whose side is this share of the shorter one")
      ->check(CLI::Range(1e-6, 1.0, ""))
      ->type_name("RATIO");
  add_choice(app, "--resize", images.fitting.mode,
             {{"fill", Resize::fill}, {"crop", Resize::crop}, {"pad", Resize::pad}},
             "Stretch to the model's size (the default), cover it, or fit in it");
  app.get_option("--resize")->excludes("--preset");
  app.add_option("--pad-value", images.fitting.pad_value, "For --resize pad; default: repeat the edge")
      ->check(CLI::Range(0, 255, ""))
      ->type_name("N");
  add_choice(app, "--channel-order", images.rgb, {{"bgr", false}, {"rgb", true}},
             "Default bgr for CNTK's models; others need this or a preset");
  app.add_option("--mean", images.mean, "Subtract a CNTK mean file, or a number for each channel")
      ->type_name("FILE|A,B,C");
  app.add_option("--std", images.deviation, "Then divide by a number, or one for each channel")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1e-30, 1e30, ""))
      ->type_name("A,B,C");
}

}  // namespace

void add_options(CLI::App& app, Options& options) {
  add_general_options(group(app, kAnyGroup), options);
  add_csv_options(group(app, kCsvGroup), options.csv);
  add_image_options(group(app, kImageGroup), options.images);
}

std::string finish_options(const CLI::App& app, Options& options) {
  if (!options.settings.empty() && options.reader.empty() && options.deserializer.empty())
    throw CLI::RequiresError("--set", "--reader or --deserializer");
  std::string given;
  for (const CLI::Option* option : app.get_options()) {
    const std::string& title = option->get_group();
    if (option->count() == 0 || (title != kAnyGroup && title != kCsvGroup && title != kImageGroup)) continue;
    given = option->get_name();
    if (title != kAnyGroup) options.format_options.emplace_back(given, title == kCsvGroup ? "csv" : "images");
  }
  return given;
}

}  // namespace cntk::input
