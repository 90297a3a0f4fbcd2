#include "action.h"
#include "base/file_system.h"
#include "base/output.h"
#include "brainscript/build.h"
#include "ndl/mel.h"
#include "sgd/machine.h"
#include "sgd/models.h"
#include "sgd/origins.h"
#include "sgd/statistics.h"

namespace cntk::sgd {
namespace {

void save(const Network& network, const std::string& path, Log& log) {
  for (const std::string& note : save_network(network, path)) log.line(note);
  log.line(format("Model with {} nodes saved as '{}'.", network.nodes.size(), path));
}

/// Saves what a network builder makes, as it is.
class Edit final : public Action {
 public:
  Edit(const Config& command, Log& log)
      : log_(log),
        builder_(command, Machine(command).precision()),
        result_(command.at("outputModelPath").path()),
        keeps_result_(command.flag("makeMode", true)) {}

  void check() override {
    std::optional<Network> network = builder_.build_if_possible(log_);
    if (!network) return;
    assume_precomputed(*network);
    log_summary(*network, network->roots, log_);
  }

  void run() override {
    if (keeps_result_ && file_exists(result_)) {
      // It may be what a failed copy has left, or what the builder made before it was changed.
      const Network saved = load_network(result_);
      const std::optional<Network> built = builder_.build_if_possible(log_);
      if (built && !learns_same_shapes(*built, saved)) log_.warn("the config's network is not that of " + result_);
      return log_.line(format("'{}' exists, skipping. Give makeMode=false to write it again.", result_));
    }
    save(builder_.build(log_), result_, log_);
  }

 private:
  Log& log_;
  ConfiguredBuilder builder_;
  std::string result_;
  bool keeps_result_;
};

/// Runs a script in the model editing language.
class RunScript final : public Action {
 public:
  RunScript(const Config& command, Log& log)
      : log_(log),
        script_(command),
        type_(computed_as(Machine(command).precision())),
        seed_(command.integer("randomSeedOffset", 0)) {}

  void check() override {
    try {
      script_.run(
          type_, seed_,
          {[&](const Network& network, const std::string& path) {
             log_.line(format("'{}' will have {} nodes.", path, network.nodes.size()));
           },
           [](const std::string&, const std::string&) {}, [&](const std::string& warning) { log_.line(warning); }});
    } catch (const MissingModel& missing) {
      log_skipped(missing.path, log_);
    }
  }

  void run() override {
    script_.run(type_, seed_,
                {[&](const Network& network, const std::string& path) { save(network, path, log_); },
                 [](const std::string& text, const std::string& path) { write_file(path, text); },
                 [&](const std::string& warning) { log_.line(warning); }});
  }

 private:
  Log& log_;
  ndl::EditScript script_;
  DType type_;
  uint64_t seed_;
};

}  // namespace

std::unique_ptr<Action> make_edit(const Config& command, Context& context) {
  const bool has_script = command.find_here("editPath") || !has_network_builder(command);
  if (has_script) return std::make_unique<RunScript>(command, context.log);
  return std::make_unique<Edit>(command, context.log);
}

}  // namespace cntk::sgd
