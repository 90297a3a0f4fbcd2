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

void set_shard(Options& options, const std::string& text) {
  std::istringstream fields(text);
  auto& [index, count] = options.input.shard;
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

void add_data_options(CLI::App& app, Options& options) {
  app.add_option("--input", options.path,
                 "CTF text (- is standard input), .npz, .npy, .csv, an image, a folder of images or an image map")
      ->required()
      ->type_name("FILE");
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
  app.add_flag("--softmax", options.softmax, "Turn each output's scores into probabilities of its classes");
  app.add_option("--class-axis", options.class_axis, "The axis of a sample that counts classes, from 0; -1 is the last")
      ->type_name("N");
  app.add_option("--threshold", options.threshold,
                 "For --labels: a single score above it is class 1; default 0.5, or 0 for logits")
      ->needs("--labels")
      ->type_name("X");
  app.add_option("--class-names", options.class_names, "A name for each class, a line each")->type_name("FILE");
}

void add_run_options(CLI::App& app, Options& options) {
  app.add_option("--plugin", options.load.plugins, "A library with operations or deserializers; repeatable")
      ->allow_extra_args(false)
      ->type_name("FILE");
  app.add_flag("--trust-plan", options.load.trust_plan,
               "Start a plan soonest, whoever made it, without checking its weights");
  app.add_option("--device", options.load.device, "Default cpu")->check(check_device)->type_name("cpu|gpu[:N]");
  add_choice(app, "--precision", options.load.precision,
             {{"fp32", CNTK_TYPE_FLOAT32},
              {"tf32", CNTK_TYPE_TFLOAT32},
              {"fp16", CNTK_TYPE_FLOAT16},
              {"bf16", CNTK_TYPE_BFLOAT16}},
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

}  // namespace

std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options) {
  CLI::App app("Scores a file with a CNTK or ONNX model.", "cntk-eval");
  introduce(app, kExamples, [] { return std::string(cntk_version()) + "\n" + cntk_describe_system(); });
  app.add_option("MODEL", options.model, "A CNTK or ONNX model, under any name")->required()->type_name("");
  add_data_options(group(app, "Input"), options);
  add_result_options(group(app, "Results"), options);
  add_run_options(group(app, "Running"), options);
  input::add_options(app, options.input);
  const std::optional<int> status = parse(app, argc, argv, [&] { input::finish_options(app, options.input); });
  options.input.plugins = options.load.plugins;
  options.input.threads = options.session.threads;
  drop_repeats(options.load.outputs);
  return status;
}

}  // namespace cntk::scoring
