#include "options.h"

#include "command_line.h"
#include "data/formats/paths.h"

namespace cntk::scoring {
namespace {

constexpr const char* kExamples =
    R"(  cntk-eval tagger.model --input test.ctf --alias query=S0 --labels S2 --output tags.jsonl
  cntk-eval resnet.model --input photos/ --crop 0.875 --mean mean.xml --top 5 --class-names classes.txt
  cntk-eval model.onnx --input batch.npz --output scores.npz --device gpu --precision fp16
  cntk-eval resnet.model --input resnet.cntk --reader test --labels labels
  cntk-eval churn.model --input customers.csv --id-column customer --output scores.csv
)";

const CLI::Range kPositive(1, INT32_MAX, "");

void set_alias(Options& options, const std::vector<std::string>& pairs) {
  for (const std::string& pair : pairs) {
    const size_t split = pair.find('=');
    if (split == 0 || split == std::string::npos || split + 1 == pair.size())
      throw CLI::ValidationError("--alias", "expected INPUT=STREAM, found " + pair);
    options.aliases.emplace_back(pair.substr(0, split), pair.substr(split + 1));
  }
}

void set_shard(Options& options, const std::string& text) {
  std::istringstream fields(text);
  auto& [index, count] = options.shard;
  char slash = 0;
  if (!(fields >> index >> slash >> count) || slash != '/' || !fields.eof() || count < 1 || index < 0 ||
      index > count) {
    throw CLI::ValidationError("--shard", "expected I/N with I from 0 to N, found " + text);
  }
  index %= count;
}

std::string check_device(const std::string& name) {
  const bool numbered =
      name.starts_with("gpu:") && name.size() > 4 && name.find_first_not_of("0123456789", 4) == std::string::npos;
  return name == "cpu" || name == "gpu" || numbered ? "" : "expected cpu, gpu or gpu:N, found " + name;
}

std::string check_output(const std::string& path) {
  const std::string extension = data::extension_of(path);
  return extension.empty() || extension == ".jsonl" || extension == ".npz" || extension == ".csv"
             ? ""
             : "expected a .jsonl, .npz or .csv file, found " + path;
}

/// An option whose words stand for values.
template <class T>
void add_choice(CLI::App& app, const std::string& name, T& target,
                const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
  const auto choose = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  std::vector<std::string> words;
  words.reserve(choices.size());
  for (const auto& choice : choices) words.push_back(choice.first);
  app.add_option_function<std::string>(name, choose, help)->check(CLI::IsMember(words))->type_name("");
}

void add_data_options(CLI::App& app, Options& options) {
  app.add_option("--input", options.input,
                 "CTF text (- is standard input), .npz, .npy, .csv, an image, a folder of images or an image map")
      ->required()
      ->type_name("FILE");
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
  app.add_option_function<std::string>(
         "--shard", [&](const auto& text) { set_shard(options, text); },
         "Score every Nth sequence, from the Ith; 0 and N are the same")
      ->type_name("I/N");
}

void add_result_options(CLI::App& app, Options& options) {
  app.add_option("--output", options.output, ".jsonl (the default, on standard output), .npz or .csv")
      ->check(check_output)
      ->type_name("FILE");
  app.add_option("--node", options.load.outputs, "An output or any inner node, by name or uid; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
  app.add_option("--labels", options.labels, "Also report the errors of the first output against this stream or column")
      ->type_name("STREAM");
  app.add_option("--top", options.top, "The best K classes and their scores, in place of whole vectors")
      ->check(kPositive)
      ->type_name("K");
  app.add_option("--class-names", options.class_names, "A name for each class, a line each")->type_name("FILE");
}

void add_run_options(CLI::App& app, Options& options) {
  app.add_option("--plugin", options.load.plugins, "A library with operations or deserializers; repeatable")
      ->allow_extra_args(false)
      ->type_name("FILE");
  app.add_option("--device", options.load.device, "Default cpu")->check(check_device)->type_name("cpu|gpu[:N]");
  add_choice(app, "--precision", options.load.precision,
             {{"fp32", CNTK_TYPE_FLOAT32}, {"fp16", CNTK_TYPE_FLOAT16}, {"bf16", CNTK_TYPE_BFLOAT16}},
             "Default: the model's own");
  app.add_option("--batch", options.batch, "Sequences in each call")->check(kPositive)->type_name("N");
  app.add_option("--threads", options.session.threads, "At most this many; default: every core")
      ->check(CLI::Range(1, 1024, ""))
      ->type_name("N");
  app.add_flag("--profile", options.session.profile, "Print the time of each node after fusion, slowest first");
  app.add_flag("--bench", options.bench, "Time the library on the whole input as one batch, and print one JSON object");
  app.add_option("--bench-seconds", options.bench_seconds, "How long --bench repeats the call; default 1")
      ->check(CLI::Range(0.0, 3600.0, ""))
      ->type_name("S");
}

void add_csv_options(CLI::App& app, data::CsvOptions& csv) {
  add_choice(app, "--header", csv.header, {{"yes", true}, {"no", false}},
             "Default: the first line is a header if it holds no number");
  app.add_option("--columns", csv.columns,
                 "The columns that hold the values: headings, numbers from 1, or ranges such as 2:5")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B:C");
  app.add_option("--id-column", csv.id_column, "The column that names each row in the output")->type_name("COLUMN");
}

void add_image_options(CLI::App& app, data::ImageOptions& images) {
  using Resize = data::Fitting::Mode;
  app.add_option("--crop", images.crop, "First keep a central square, whose side is this share of the shorter one")
      ->check(CLI::Range(1e-6, 1.0, ""))
      ->type_name("RATIO");
  add_choice(app, "--resize", images.fitting.mode,
             {{"fill", Resize::fill}, {"crop", Resize::crop}, {"pad", Resize::pad}},
             "Stretch to the model's size (the default), cover it, or fit in it");
  app.add_option("--pad-value", images.fitting.pad_value, "For --resize pad; default: repeat the edge")
      ->check(CLI::Range(0, 255, ""))
      ->type_name("N");
  add_choice(app, "--channel-order", images.rgb, {{"bgr", false}, {"rgb", true}},
             "Default bgr, as CNTK's image reader gave");
  app.add_option("--mean", images.mean, "Subtract a CNTK mean file, or a number for each channel")
      ->type_name("FILE|A,B,C");
  app.add_option("--std", images.deviation, "Then divide by a number, or one for each channel")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1e-30, 1e30, ""))
      ->type_name("A,B,C");
}

}  // namespace

std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options) {
  CLI::App app("Scores a file with a CNTK or ONNX model.", "cntk-eval");
  introduce(app, kExamples, [] { return std::string(cntk_version()) + "\n" + cntk_describe_system(); });
  app.add_option("MODEL", options.model, "A CNTK or ONNX model, under any name")->required()->type_name("");
  const auto group = [&](const char* title) -> CLI::App& {
    app.option_defaults()->group(title);
    return app;
  };
  add_data_options(group("Input"), options);
  add_result_options(group("Results"), options);
  add_run_options(group("Running"), options);
  add_csv_options(group("CSV input"), options.csv);
  add_image_options(group("Image input"), options.images);
  const std::optional<int> status = parse(app, argc, argv, [&] {
    if (!options.settings.empty() && options.reader.empty() && options.deserializer.empty())
      throw CLI::RequiresError("--set", "--reader or --deserializer");
  });
  for (const CLI::Option* option : app.get_options()) {
    const std::string& title = option->get_group();
    if (option->count() > 0 && title.ends_with(" input"))
      options.format_options.emplace_back(option->get_name(), title == "CSV input" ? "csv" : "images");
  }
  drop_repeats(options.load.outputs);
  return status;
}

}  // namespace cntk::scoring
