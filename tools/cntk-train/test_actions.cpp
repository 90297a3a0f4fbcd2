#include <algorithm>

#include "action.h"
#include "base/file_system.h"
#include "sgd/evaluation.h"
#include "sgd/models.h"
#include "sgd/run_files.h"
#include "sgd/statistics.h"

namespace cntk::sgd {
namespace {

using Purpose = loader::ReaderSettings::Purpose;

constexpr int64_t kUsualMinibatchSize = 40960;

/// The nodes that evalNodeNames lists; or the tagged ones; or for a model without tags, its roots that are criteria.
Criteria criteria_of(const Network& network, const std::optional<Setting>& names) {
  if (const std::vector<int> named = nodes_named(network, names); !named.empty()) return {network, named, {}};
  Criteria tagged(network, network.tagged("evaluation"), network.tagged("criterion"));
  if (!tagged.nodes.empty()) return tagged;
  std::vector<int> roots = network.roots;
  const std::vector<bool> judges = depends_on_criteria(network);
  std::erase_if(roots, [&](int root) { return !judges[root]; });
  if (roots.empty()) fail("the model has no criterion or evaluation node; name one with evalNodeNames");
  return {network, roots, {}};
}

/// What test and cv share.
class Tester {
 public:
  Tester(const Config& command, Log& log)
      : machine(command),
        log_(log),
        keys_(command, log),
        reader_(command.at("reader"), Purpose::scoring, log.warner(), loader::Sources{}, log.teller()),
        names_(command.find("evalNodeNames")),
        minibatch_size_(keys_.sizes("minibatchSize", {{kUsualMinibatchSize}}).at(0)),
        samples_(keys_.integer("epochSize", 0)),
        interval_(keys_, kUsualInterval),
        tracer_(command),
        profiler_(command) {}

  void check(const Network& network) const {
    const Criteria criteria = criteria_of(network, names_);
    check_reader(reader_, network, criteria.nodes);
    log_summary(network, criteria.nodes, log_);
  }

  Totals test(const Network& network) {
    const Criteria criteria = criteria_of(network, names_);
    FedStep step(network, criteria, reader_, std::nullopt, tracer_, machine, log_);
    return evaluate(step, criteria, minibatch_size_, samples_, interval_, log_, &profiler_);
  }

  Machine machine;

 private:
  static constexpr int64_t kUsualInterval = 100;

  Log& log_;
  Keys keys_;
  loader::ReaderSettings reader_;
  std::optional<Setting> names_;
  int64_t minibatch_size_;
  int64_t samples_;
  LogInterval interval_;
  Tracer tracer_;
  Profiler profiler_;
};

class Test final : public Action {
 public:
  Test(const Config& command, Log& log)
      : log_(log), tester_(command, log), source_(command, tester_.machine.precision()) {}

  void check() override {
    if (const auto network = source_.get_if_written(log_)) tester_.check(*network);
  }
  void run() override { tester_.test(source_.get(log_)); }

 private:
  Log& log_;
  Tester tester_;
  ModelSource source_;
};

/// Tests the models of several epochs, and names the best.
class CrossValidation final : public Action {
 public:
  CrossValidation(const Config& command, Log& log)
      : log_(log),
        tester_(command, log),
        path_(model_path(command)),
        epochs_(command.at("crossValidationInterval").integers()) {
    if (epochs_.size() != 3 || epochs_[0] < 0 || epochs_[1] < 1 || epochs_[2] < epochs_[0])
      command.at("crossValidationInterval").reject("expected first:step:last, such as 1:2:9");
  }

  void check() override { file_exists(path_) ? tester_.check(load_network(path_)) : log_skipped(path_, log_); }

  void run() override {
    std::vector<std::pair<double, std::string>> best;
    for (const std::string& model : models()) {
      log_.line(format("Model {} --> ", model));
      const Totals totals = tester_.test(load_network(model));
      best.resize(totals.size(), {Range::kInfinity, model});
      for (size_t i = 0; i < totals.size(); ++i) {
        if (mean_of(totals[i]) < best[i].first) best[i] = {mean_of(totals[i]), model};
      }
    }
    if (best.empty())
      fail("{}: there is no such model, nor one of the epochs that crossValidationInterval names", path_);
    log_.line("Best models:");
    log_.line("------------");
    for (size_t i = 0; i < best.size(); ++i)
      log_.line(format("Based on Err[{}]: Best model = {} with min err {:.8g}", i, best[i].second, best[i].first));
  }

 private:
  /// The last epoch's model has no number, so it stands for the first that is missing. Models beyond the furthest
  /// checkpoint were left by an earlier run.
  std::vector<std::string> models() const {
    const std::optional<RunFiles::Point> last = RunFiles(path_).latest();
    const bool is_known = last && last->checkpoint;
    bool has_final = is_known ? last->model == path_ : file_exists(path_);
    const int64_t last_numbered = is_known ? last->epochs - (has_final ? 1 : 0) : INT64_MAX;
    std::vector<std::string> found;
    for (int64_t epoch = epochs_[0]; epoch <= epochs_[2]; epoch += epochs_[1]) {
      const std::string model = format("{}.{}", path_, epoch);
      const bool exists = file_exists(model);
      if (exists && epoch <= last_numbered) {
        found.push_back(model);
      } else if (std::exchange(has_final, false)) {
        found.push_back(path_);
      } else {
        log_.line(format("Model {} {}.", model, exists ? "is from an earlier run, and is left out" : "does not exist"));
      }
    }
    return found;
  }

  Log& log_;
  Tester tester_;
  std::string path_;
  Ints epochs_;
};

class BatchStatistics final : public Action {
 public:
  BatchStatistics(const Config& command, Log& log)
      : log_(log),
        machine_(command),
        source_(command, machine_.precision()),
        reader_(command.at("reader"), Purpose::training, log.warner(), loader::Sources{}, log.teller()),
        names_(command.find("evalNodeNames")),
        minibatch_size_(Keys(command, log).sizes("minibatchSize", {{kUsualMinibatchSize}}).at(0)),
        minibatches_(Keys(command, log).integer("itersPerNode", kUsualMinibatches, 1)),
        result_(command.has("newModelPath") ? command.at("newModelPath").path() : model_path(command) + ".PBN") {}

  void check() override {
    if (const auto network = source_.get_if_written(log_))
      log_summary(*network, criteria_of(*network, names_).nodes, log_);
  }

  void run() override {
    Network network = source_.get(log_);
    measure_batch_normalizations(network, criteria_of(network, names_).nodes, reader_, minibatch_size_, minibatches_,
                                 machine_, log_);
    for (const std::string& note : save_network(network, result_)) log_.line(note);
    log_.line("Written to " + result_);
  }

 private:
  static constexpr int64_t kUsualMinibatches = 30;

  Log& log_;
  Machine machine_;
  ModelSource source_;
  loader::ReaderSettings reader_;
  std::optional<Setting> names_;
  int64_t minibatch_size_;
  int64_t minibatches_;
  std::string result_;
};

}  // namespace

std::unique_ptr<Action> make_test(const Config& command, Context& context) {
  return std::make_unique<Test>(command, context.log);
}

std::unique_ptr<Action> make_cross_validation(const Config& command, Context& context) {
  return std::make_unique<CrossValidation>(command, context.log);
}

std::unique_ptr<Action> make_batch_statistics(const Config& command, Context& context) {
  return std::make_unique<BatchStatistics>(command, context.log);
}

}  // namespace cntk::sgd
