#include "action.h"
#include "base/file_system.h"
#include "base/output.h"
#include "builder/dump.h"
#include "converter/inspect.h"
#include "sgd/keys.h"
#include "sgd/models.h"

namespace cntk::sgd {
namespace {

/// Writes a text about the model at modelPath.
class Describe final : public Action {
 public:
  using Text = std::function<std::string(const Network&)>;

  Describe(std::string model, std::string result, Text text, Log& log)
      : model_(std::move(model)), result_(std::move(result)), text_(std::move(text)), log_(log) {}

  void check() override {
    if (!file_exists(model_)) return log_skipped(model_, log_);
    log_.line(format("Model has {} nodes.", load_network(model_).nodes.size()));
  }

  void run() override {
    const Network network = load_network(model_);
    write_file(result_, with_context(model_, [&] { return text_(network); }));
    log_.line("Written to " + result_);
  }

 private:
  std::string model_;
  std::string result_;
  Text text_;
  Log& log_;
};

}  // namespace

std::unique_ptr<Action> make_dump(const Config& command, Context& context) {
  constexpr std::string_view kAll = "__AllNodes__";
  const std::string model = model_path(command);
  const std::string node = command.text("nodeName", kAll);
  const DumpOptions options{node == kAll ? "" : node, command.text("nodeNameRegex", ""),
                            command.flag("printValues", true), command.flag("printMetadata", true)};
  if (!options.values && !options.metadata)
    command.at("printValues").reject("with printMetadata = false too, there is nothing to write");
  return std::make_unique<Describe>(
      model, portable_path(command.text("outputFile", format("{}.{}.txt", model, node))),
      [options](const Network& network) { return dump_nodes(network, options); }, context.log);
}

std::unique_ptr<Action> make_plot(const Config& command, Context& context) {
  const std::string model = model_path(command);
  Keys(command, context.log)
      .need(false, {"renderCmd", "outputFile"}, "because a config runs no programs; give the .dot file to Graphviz");
  return std::make_unique<Describe>(
      model, portable_path(command.text("outputDotFile", model + ".dot")),
      [](const Network& network) { return converter::to_dot({.network = network}, {}); }, context.log);
}

}  // namespace cntk::sgd
