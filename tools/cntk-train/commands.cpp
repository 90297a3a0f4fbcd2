#include "commands.h"

#include <algorithm>
#include <array>

#include "action.h"
#include "base/error.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/output.h"
#include "base/text.h"
#include "base/version.h"
#include "faults.h"
#include "plugins/plugins.h"
#include "sgd/interrupt.h"
#include "sgd/origins.h"
#include "sgd/parallel_settings.h"

namespace cntk::sgd {
namespace {

/// CNTK's developers ran tests of their own with this. Old configs still have it.
std::unique_ptr<Action> make_developer_test(const Config& command, Context& context) {
  struct Nothing final : Action {
    void check() override {}
    void run() override {}
  };
  context.log.warn(command.at("action").describe("has no effect: it ran tests of CNTK's own code"));
  return std::make_unique<Nothing>();
}

const std::vector<std::pair<std::string_view, MakeAction*>> kActions{{"train", make_train},
                                                                     {"trainRNN", make_train},
                                                                     {"adapt", make_adapt},
                                                                     {"test", make_test},
                                                                     {"eval", make_test},
                                                                     {"cv", make_cross_validation},
                                                                     {"write", make_write},
                                                                     {"dumpNode", make_dump},
                                                                     {"dumpNodes", make_dump},
                                                                     {"plot", make_plot},
                                                                     {"edit", make_edit},
                                                                     {"bnstat", make_batch_statistics},
                                                                     {"SVD", make_svd},
                                                                     {"writeWordAndClass", make_vocabulary},
                                                                     {"devtest", make_developer_test}};
constexpr auto kMissingActions = std::to_array<std::string_view>({"convertdbn", "createlabelmap", "exportdbn"});

struct Planned {
  std::string command;
  std::string name;
  std::unique_ptr<Action> action;
};

MakeAction* maker_of(const Setting& action) {
  const std::string name = lower_case(action.text());
  std::vector<std::string> names;
  for (const auto& [known, make] : kActions) {
    if (lower_case(known) == name) return make;
    names.emplace_back(known);
  }
  action.reject(format("{}; the actions are {}",
                       std::ranges::count(kMissingActions, name) != 0
                           ? "this release does not have CNTK's " + action.text() + " action"
                           : "there is no such action",
                       join(names)));
}

Config section_of_command(const Config& config, const std::string& name) {
  if (const auto section = config.find(name)) return section->section();
  const auto list = config.find("command");
  if (!list) fail("the config has no command called 'train', and no key 'command' that names others");
  list->reject(
      format("there is no section {}; the nearest keys are {}", quote(name), nearest_names(name, config.keys())));
}

/// With `faults`, it goes on past them.
std::vector<Planned> plan(const Config& config, const std::vector<std::string>& commands, Context& context,
                          Faults* faults) {
  std::vector<Planned> all;
  for (const std::string& name : commands) {
    const Config command = section_of_command(config, name);
    const auto add = [&](const std::optional<Setting>& action) {
      Planned& planned = all.emplace_back(name, action ? action->text() : "train");
      const auto make = [&] { planned.action = (action ? maker_of(*action) : make_train)(command, context); };
      if (faults == nullptr) return make();
      if (!faults->attempt(make)) planned.action = faults->parts_of(command, context.log);
    };
    command.integer("traceLevel", 0);
    const auto actions = command.find("action");
    if (!actions) add(std::nullopt);
    for (const Setting& action : actions ? actions->list() : std::vector<Setting>{}) add(action);
  }
  return all;
}

void open_plugins(const Config& config) {
  const auto list = config.find("plugins");
  for (const Setting& path : list ? list->list() : std::vector<Setting>{}) {
    try {
      add_program_plugin(path.path());
      note_input(path.path());
    } catch (const Error& error) {
      list->reject(error.what());
    }
  }
}

/// Ranks share the work of training and testing. The other actions write files, and are left to the leader.
void run(const Planned& planned) {
  constexpr auto kShared = std::to_array<std::string_view>({"train", "trainrnn", "adapt", "test", "eval", "cv"});
  if (distributed::world().leads() || std::ranges::count(kShared, lower_case(planned.name)) != 0) planned.action->run();
  distributed::world().meet();
}

/// The log and the done file are written before, or without, the files that the commands name being opened.
void check_is_unused(const std::string& path, const Config& config, const std::vector<std::string>& commands) {
  if (!file_exists(path)) return;
  check_may_replace(path);
  for (const std::string& name : commands) {
    if (!config.has_section(name)) continue;
    const Config command = config.at(name).section();
    std::vector<std::string> keys = command.keys();
    keys.insert(keys.end(), {"reader", "cvReader", "modelPath"});
    for (const std::string& key : keys) {
      const std::optional<Setting> setting = command.find(key);
      for (const std::string& file : setting ? files_named_in(*setting) : std::vector<std::string>{}) {
        if (is_same_file(file, path)) fail("{}: the command {} needs this file, for its {}", path, quote(name), key);
      }
    }
  }
}

void log_banner(const Planned& planned, Log& log) {
  constexpr size_t kWidth = 78;
  const std::string title = format("{} command ({} action)", planned.command, planned.name);
  log.line();
  log.line(std::string(kWidth, '#'));
  for (const std::string& text : {std::string(), title, std::string()}) log.line(format("# {:{}} #", text, kWidth - 4));
  log.line(std::string(kWidth, '#'));
  log.line();
}

}  // namespace

void run_commands(const Config& config, bool only_checks, Log& log) {
  join_ranks(config, log);
  const auto list = config.find("command");
  const std::vector<std::string> commands = list ? list->texts() : std::vector<std::string>{"train"};
  const bool has_timestamps = config.flag("timestamping", false);
  const bool appends = config.flag("appendLogFile", true);
  const std::string done_file = portable_path(config.text("doneFile", ""));
  std::string log_file = portable_path(config.text("stderr", ""));
  if (only_checks) log_file.clear();
  if (has_timestamps && !log_file.empty() && log_file != "-") log_file += format("_{}.log", join(commands, "_"));
  const auto open_log = [&] {
    if (log_file.empty()) return;
    check_is_unused(log_file, config, commands);
    log.redirect(log_file, appends);
  };
  if (!log_file.empty()) log.hold();
  if (has_timestamps) log.add_timestamps();
  log.line(format("cntk-train {}", version()));
  // Most configs set these once for all their commands, whichever of them run.
  for (const char* key : {"modelPath", "makeMode", "deviceId", "precision", "numCPUThreads", "progressTracing"})
    config.find(key);

  Context context{log};
  Faults faults;
  std::vector<Planned> actions;
  try {
    open_plugins(config);
    actions = plan(config, commands, context, only_checks ? &faults : nullptr);
  } catch (const Error&) {
    open_log();
    throw;
  }
  // Looking for the files that the commands name counts as reading their keys, so that comes after this.
  for (const std::string& warning : config.unread_keys()) log.warn(warning);
  open_log();
  const bool writes_done_file = !done_file.empty() && !only_checks && distributed::world().leads();
  if (writes_done_file) {
    check_is_unused(done_file, config, commands);
    if (is_regular_file(done_file)) remove_file(done_file);  // An earlier run's says nothing of this.
  }
  for (const Planned& planned : actions) {
    log_banner(planned, log);
    if (only_checks) faults.attempt([&] { planned.action->check(); });
    if (!only_checks) run(planned);
    stop_if_interrupted();
    log.line();
    if (config.integer("traceLevel", 0) > 0 && !only_checks) log.line(format("Action \"{}\" complete.", planned.name));
  }
  faults.raise();
  if (only_checks) return log.line("CHECKED.");
  if (writes_done_file) write_file(done_file, "Successfully finished\n");
  log.line(has_timestamps ? "__COMPLETED__" : "COMPLETED.");
}

}  // namespace cntk::sgd
