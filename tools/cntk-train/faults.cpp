#include "faults.h"

#include <algorithm>

#include "base/text.h"
#include "data/loader/reader_settings.h"
#include "sgd/machine.h"
#include "sgd/models.h"
#include "writers.h"

namespace cntk::sgd {
namespace {

class Parts final : public Action {
 public:
  Parts(Config command, Faults& faults, Log& log) : command_(std::move(command)), faults_(faults), log_(log) {}

  void check() override {
    using loader::ReaderSettings;
    for (const char* key : {"reader", "cvReader"}) {
      if (const auto reader = command_.find(key))
        faults_.attempt([&] { ReaderSettings(*reader, ReaderSettings::Purpose::scoring, [](const std::string&) {}); });
    }
    if (command_.has("writer")) faults_.attempt([&] { Destination(command_, log_); });
    const ConfiguredBuilder builder(command_, Machine(command_).precision());
    if (!builder.exists()) return;
    if (const std::optional<Network> network = builder.build_if_possible(log_))
      log_parameters(*network, learnable_in(*network), true, log_);
  }

  void run() override {}

 private:
  static std::vector<int> learnable_in(const Network& network) {
    std::vector<int> nodes;
    for (int node = 0; node < std::ssize(network.nodes); ++node) {
      if (network.nodes[node].attributes.flag("learnable")) nodes.push_back(node);
    }
    return nodes;
  }

  Config command_;
  Faults& faults_;
  Log& log_;
};

}  // namespace

bool Faults::attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (std::ranges::count(messages_, error.what()) == 0) messages_.emplace_back(error.what());
    return false;
  }
}

std::unique_ptr<Action> Faults::parts_of(const Config& command, Log& log) {
  command.unread_keys();  // The action never got to them, so they are no cause for warnings.
  return std::make_unique<Parts>(command, *this, log);
}

void Faults::raise() const {
  if (!messages_.empty()) fail("{}", join(messages_, "\n"));
}

}  // namespace cntk::sgd
