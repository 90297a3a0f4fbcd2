#include "action.h"
#include "loop/files.h"
#include "loop/machine.h"
#include "loop/models.h"
#include "loop/statistics.h"

namespace cntk::loop {
namespace {

/// Saves what a network builder makes, as it is.
class Edit final : public Action {
 public:
  Edit(const Config& command, Log& log)
      : log_(log),
        builder_(command, Machine(command).precision()),
        result_(command.at("outputModelPath").path()),
        keeps_result_(command.flag("makeMode", true)) {}

  void check() override {
    std::optional<Network> network = builder_.build_if_possible(log_, false);
    if (!network) return;
    assume_precomputed(*network);
    log_summary(*network, network->roots, log_);
  }

  void run() override {
    if (keeps_result_ && file_exists(result_))
      return log_.line(format("'{}' exists, skipping. Give makeMode=false to write it again.", result_));
    const Network network = builder_.build(log_, false);
    SavedModel(network, result_).write();
    log_.line(format("Model with {} nodes saved as '{}'.", network.nodes.size(), result_));
  }

 private:
  Log& log_;
  ConfiguredBuilder builder_;
  std::string result_;
  bool keeps_result_;
};

}  // namespace

std::unique_ptr<Action> make_edit(const Config& command, Context& context) {
  if (const auto script = command.find("editPath"))
    script->reject("this release does not run MEL; edit with a BrainScriptNetworkBuilder and outputModelPath");
  return std::make_unique<Edit>(command, context.log);
}

}  // namespace cntk::loop
