#include "api/devices.h"
#include "api/load.h"
#include "brainscript/build.h"
#include "fuzz/running.h"
#include "fuzz/targets.h"
#include "ndl/mel.h"
#include "sgd/keys.h"
#include "sgd/sgd_settings.h"

namespace cntk::fuzz {
namespace {

void attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next conversion may fit
  }
}

void read_every_way(const Setting& setting, int depth);

void read_section(const Config& section, int depth) {
  for (const std::string& key : section.keys()) attempt([&] { read_every_way(section.at(key), depth); });
  if (!section.has_section("SGD")) return;
  attempt([&] {
    sgd::Log log;
    log.silence();
    const sgd::SgdSettings settings({section.at("SGD").section(), log}, 1);
    settings.learner_at(1, 1);
  });
}

void read_every_way(const Setting& setting, int depth) {
  constexpr int kDeepest = 6;
  constexpr size_t kLongestList = 16;
  if (depth == kDeepest) return;
  if (setting.is_section()) return read_section(setting.section(), depth + 1);
  attempt([&] { setting.flag(); });
  attempt([&] { setting.integer(); });
  attempt([&] { setting.number(); });
  const std::vector<Setting> list = setting.list();
  if (list.size() < 2 || list.size() > kLongestList) return;
  attempt([&] { setting.numbers(); });
  for (const Setting& element : list) read_every_way(element, depth + 1);
}

void run_network(const Network& network) { run(compile_model({.network = network}, open_device("cpu"), {})); }

}  // namespace

void try_config(std::string_view bundle) {
  const Config config = Config::from_text(unpack(bundle));
  read_section(config, 0);
  config.unread_keys();
}

void try_networks(std::string_view bundle) {
  const Config config = Config::from_text(unpack(bundle));
  for (const std::string& key : config.keys()) {
    if (!config.has_section(key)) continue;
    const Config command = config.at(key).section();
    if (has_network_builder(command)) return run_network(build_network(command, {}).network);
    if (!command.has("editPath")) continue;
    const auto ignore = [](const auto&... /*texts*/) {};
    const auto save = [](const Network& network, const std::string& /*path*/) { run_network(network); };
    return ndl::EditScript(command).run(DType::f32, 0, {save, ignore, ignore});
  }
}

}  // namespace cntk::fuzz
