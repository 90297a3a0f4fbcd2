#include "options.h"

#include "api/devices.h"
#include "base/version.h"
#include "command_line.h"

namespace cntk::converter {
namespace {

constexpr const char* kExamples = R"(  cntk-convert tagger.cmf -o tagger.onnx --verify
  cntk-convert old-models/ -o upgraded/
  cntk-convert resnet.model -o features.plan --node pool5
  cntk-convert resnet.model -o small.onnx --precision int8 --calibrate photos/ --crop 0.875
  cntk-convert decoder.onnx -o small.onnx --precision int4 --verify prompts.npz
  cntk-convert resnet.model --info
)";

void add_conversion_options(CLI::App& app, Options& options) {
  using Format = Settings::Format;
  Settings& settings = options.settings;
  CLI::Option* output =
      app.add_option("-o,--output", options.output, "The result; for several models, or a folder of them, a folder")
          ->type_name("OUT");
  const auto set_format = [&](const std::string& name) {
    settings.format = name == "onnx"   ? Format::onnx
                      : name == "plan" ? Format::plan
                      : name == "cntk" ? Format::cntk
                                       : Format::native;
  };
  const auto set_precision = [&](const std::string& name) {
    settings.precision = name == "fp16" ? DType::f16 : name == "fp32" ? DType::f32 : DType::i8;
    if (name == "int4") settings.blocks.emplace();
  };
  // Callbacks run in the order in which their options were added, so this follows --precision.
  const auto set_block_size = [&](int64_t size) {
    if (settings.precision != DType::i8) throw CLI::ValidationError("--block-size needs --precision int4 or int8");
    settings.blocks = {.bits = settings.blocks ? 4 : 8, .size = size};
  };
  const auto set_accuracy_level = [&](int64_t level) {
    if (!settings.blocks) throw CLI::ValidationError("--accuracy-level needs --precision int4, or --block-size");
    settings.blocks->accuracy_level = level;
  };
  const auto set_verify = [&](const std::string& path) { options.verify = path; };
  for (CLI::Option* option :
       {app.add_option_function<std::string>("--to", set_format, "Default: what OUT's ending says, or else native")
            ->check(CLI::IsMember({"native", "onnx", "plan", "cntk"}))
            ->type_name(""),
        app.add_option_function<std::string>("--precision", set_precision,
                                             "Quantise the layers, halve the weights, or make everything float32")
            ->check(CLI::IsMember({"int4", "int8", "fp16", "fp32"}))
            ->type_name(""),
        app.add_option_function<int64_t>("--block-size", set_block_size,
                                         "Quantise only the weights, with a scale for so many; for int4, default 32")
            ->check(CLI::IsMember({16, 32, 64, 128, 256}))
            ->type_name(""),
        app.add_option_function<int64_t>("--accuracy-level", set_accuracy_level,
                                         "For blocks: 4, the default, rounds operands to int8, and 0 keeps float32")
            ->check(CLI::IsMember({0, 4}))
            ->type_name(""),
        app.add_option("--calibrate", options.calibration,
                       "For a lower precision: typical inputs, in any form that cntk-eval reads")
            ->type_name("FILE"),
        app.add_flag("--reduce-range,!--full-range", settings.reduces_range,
                     "For int8: coarser weights for processors without VNNI; default: what suits this one"),
        app.add_option("--opset", settings.opset, "For --to onnx: 17 to 23; default 17, or that of an ONNX source")
            ->check(CLI::Range(kOldestOpset, kNewestOpset))
            ->type_name("N"),
        app.add_option("--device", settings.device, "What --to plan compiles for; default cpu")
            ->type_name("cpu|gpu[:N]"),
        app.add_option("--external-data-over", settings.size_limit,
                       "Put the weights of a larger file in OUT.data; default 2 GB")
            ->check(CLI::Range(0, INT_MAX, ""))
            ->type_name("BYTES"),
        app.add_option_function<std::string>("--verify", set_verify,
                                             "Compare the result with the source, on a file or on seeded inputs")
            ->expected(0, 1)
            ->default_str("")
            ->type_name("[FILE]"),
        app.add_option("--tolerance", settings.tolerance,
                       "The error that --verify allows, as a share; default 2e-4, 0.02 for fp16, 0.25 for integers")
            ->check(CLI::PositiveNumber)
            ->type_name("SHARE"),
        app.add_flag("--overwrite", options.overwrite, "Allow the result to replace its source")}) {
    option->needs(output)->group("Converting");
  }
  output->group("Converting");
}

void add_inspection_options(CLI::App& app, Options& options) {
  app.option_defaults()->group("Looking inside");
  CLI::Option* info =
      app.add_flag("--info", options.info, "Print the format, inputs, outputs, parameters, operations and cost");
  app.add_flag("--json", options.json, "The same, as a line of JSON")->needs(info);
  app.add_option("--weights", options.weights, "Write every parameter")->type_name("OUT.npz");
  app.add_option("--dot", options.dot, "Write the graph for Graphviz")->type_name("OUT.dot");
}

void choose_format(const CLI::App& app, Options& options) {
  using Format = Settings::Format;
  Format& format = options.settings.format;
  if (app.count("--to") == 0) {
    format = has_onnx_name(options.output)       ? Format::onnx
             : options.output.ends_with(".plan") ? Format::plan
                                                 : Format::native;
  } else if (format != Format::onnx && has_onnx_name(options.output)) {
    throw CLI::ValidationError("a name that ends in .onnx is for --to onnx");
  }
}

void check_combination(const CLI::App& app, Options& options) {
  choose_format(app, options);
  const std::string for_input = input::finish_options(app, options.input);
  if (!for_input.empty() && options.calibration.empty() && options.verify.value_or("").empty())
    throw CLI::RequiresError(for_input, "--verify FILE or --calibrate FILE");
  const bool inspects = !options.weights.empty() || !options.dot.empty();
  if (options.output.empty() && !options.info && !inspects)
    throw CLI::RequiredError("One of -o, --info, --weights and --dot");
  if (inspects && options.models.size() > 1) throw CLI::ValidationError("--weights and --dot take one model");
  if (app.count("--opset") > 0 && options.settings.format != Settings::Format::onnx)
    throw CLI::ValidationError("--opset needs --to onnx");
  if (!options.calibration.empty() && options.settings.precision.value_or(DType::f32) == DType::f32)
    throw CLI::ValidationError("--calibrate needs --precision int8 or fp16, or int4");
  if (options.settings.tolerance && !options.verify && options.calibration.empty())
    throw CLI::ValidationError("--tolerance needs --verify or --calibrate");
  if (options.settings.reduces_range && (options.settings.precision != DType::i8 || options.settings.blocks))
    throw CLI::ValidationError("--reduce-range needs --precision int8, without blocks");
  if (app.count("--device") > 0 && options.settings.format != Settings::Format::plan)
    throw CLI::ValidationError("--device needs --to plan");
}

}  // namespace

std::optional<int> parse_command_line(int argc, const char* const* argv, Options& options) {
  CLI::App app("Upgrades, exports and inspects CNTK and ONNX models.", "cntk-convert");
  introduce(app, kExamples, [] { return std::string(version()) + "\n" + describe_system(); });
  app.add_option("MODEL", options.models, "Models, under any names, or folders of them")->required()->type_name("");
  app.add_option("--node", options.settings.nodes, "Cut the graph down to this node, by name or uid; repeatable")
      ->allow_extra_args(false)
      ->type_name("NAME");
  app.add_option("--plugin", options.settings.plugins, "A library with operations that the model uses; repeatable")
      ->allow_extra_args(false)
      ->type_name("FILE");
  add_conversion_options(app, options);
  add_inspection_options(app, options);
  input::add_options(app, options.input);
  const std::optional<int> status = parse(app, argc, argv, [&] { check_combination(app, options); });
  drop_repeats(options.settings.nodes);
  options.input.plugins = options.settings.plugins;
  return status;
}

}  // namespace cntk::converter
