#include "action.h"
#include "sgd/keys.h"
#include "sgd/models.h"
#include "sgd/scorer.h"
#include "sgd/tracer.h"
#include "writers.h"

namespace cntk::sgd {
namespace {

class Write final : public Action {
 public:
  Write(const Config& command, Log& log)
      : log_(log),
        keys_(command, log),
        machine_(command),
        source_(command, machine_.precision()),
        reader_(command.at("reader"), loader::ReaderSettings::Purpose::writing, log.warner(), loader::Sources{},
                log.teller()),
        names_(command.find("outputNodeNames")),
        stretch_(
            loader::Stretch::first(keys_.integer("epochSize", 0), keys_.sizes("minibatchSize", {{kUsualSize}}).at(0))),
        destination_(command, log),
        tracer_(command) {}

  void check() override {
    const std::optional<Network> network = source_.get_if_written(log_);
    if (!network) return;
    check_reader(reader_, *network, outputs_of(*network));
    log_summary(*network, outputs_of(*network), log_);
  }

  void run() override {
    const Network network = source_.get(log_);
    std::vector<int> nodes = outputs_of(network);
    std::vector<std::unique_ptr<NodeWriter>> outputs;
    for (const int node : nodes) outputs.push_back(destination_.open(unique_name(network, node)));
    for (const int node : tracer_.attach(network, nodes)) nodes.push_back(node);
    Feeder feeder(reader_, network, nodes, machine_.threads());
    Scorer scorer(network, nodes, machine_, log_);

    ValueFormat::Context context;
    int64_t samples = 0;
    loader::Prefetcher minibatches = feeder.read({}, stretch_);
    for (; const auto minibatch = minibatches.next(); ++context.minibatch) {
      scorer.run(feeder, *minibatch);
      tracer_.log([&](size_t index) { return scorer.value(outputs.size() + index); }, nullptr, log_);
      context.keys = minibatch->batch.ids;
      for (size_t i = 0; i < outputs.size(); ++i) {
        context.node = scorer.port(i).name;
        outputs[i]->write(scorer.value(i), scorer.port(i).layout, context);
      }
      context.first_sequence += std::ssize(context.keys);
      samples += minibatch->samples;
      if (!destination_.is_standard_output) log_.show_progress("Writing", fraction_done(*minibatch, stretch_));
    }
    for (const auto& output : outputs) output->finish();
    log_.line("Written to " + destination_.description);
    log_.line(format("Total Samples Evaluated = {}", samples));
  }

 private:
  static constexpr int64_t kUsualSize = 2048;

  std::vector<int> outputs_of(const Network& network) const {
    std::vector<int> named = nodes_named(network, names_);
    return named.empty() ? default_outputs(network) : named;
  }

  Log& log_;
  Keys keys_;
  Machine machine_;
  ModelSource source_;
  loader::ReaderSettings reader_;
  std::optional<Setting> names_;
  loader::Stretch stretch_;
  Destination destination_;
  Tracer tracer_;
};

}  // namespace

std::unique_ptr<Action> make_write(const Config& command, Context& context) {
  return std::make_unique<Write>(command, context.log);
}

}  // namespace cntk::sgd
