#include "action.h"
#include "base/output.h"
#include "converter/network_edits.h"
#include "sgd/adaptation.h"
#include "sgd/feeder.h"
#include "sgd/files.h"
#include "sgd/models.h"
#include "sgd/statistics.h"
#include "sgd/training.h"

namespace cntk::sgd {
namespace {

/// The lines that CNTK printed for a cluster's dashboard.
ProgressListener progress_tracing(const Context& context, int64_t epochs_before) {
  return [&context, epochs_before](double epochs, double criterion) {
    const double done = (static_cast<double>(epochs_before) + epochs) / static_cast<double>(context.total_epochs);
    write_standard_output(format("PROGRESS: {:.2f}%\nEVALERR: {:.7f}%\n", 100 * done, criterion));
  };
}

class Train final : public Action {
 public:
  Train(const Config& command, Context& context, std::optional<Adaptation> adaptation = {})
      : log_(context.log),
        machine_(command),
        builder_(command, machine_.precision()),
        adaptation_(std::move(adaptation)),
        job_(command, log_),
        resumes_(command.flag("makeMode", true)),
        precomputes_on_all_(job_.keys.section.flag("UseAllDataForPreComputedNode", true)) {
    if (command.flag("progressTracing", false) && distributed::world().leads())
      job_.report.listener = progress_tracing(context, context.total_epochs);
    if (adaptation_) job_.objective = std::bind_front(&Adaptation::objective, *adaptation_);
    context.total_epochs += job_.sgd.epochs;
  }

  void check() override {
    std::optional<RunFiles::Point> point = builder_.exists() ? std::nullopt : starting_point();
    if (adaptation_ && !file_exists(adaptation_->original_path()))
      return log_skipped(adaptation_->original_path(), log_);
    if (adaptation_) point = {adaptation_->original_path()};
    if (!point && !builder_.exists()) return log_skipped(job_.files.model_after(0), log_);
    std::optional<Network> network = point ? load_point(*point) : builder_.build_if_possible(log_, false);
    if (!network) return;
    check_readers(*network);
    assume_precomputed(*network);
    const Criteria criteria = job_.criteria_of(*network);
    log_summary(*network, criteria.nodes, log_);
    std::vector<int> nodes = converter::in_order(*network, {criteria.nodes[0]});
    job_.sgd.warn_of_idle_keys(*network, nodes);
    std::erase_if(nodes, [&](int node) { return !network->nodes[node].attributes.flag("learnable"); });
    log_parameters(*network, nodes, true, log_);
  }

  void run() override {
    const std::optional<RunFiles::Point> point = starting_point();
    if (point && (point->epochs >= job_.sgd.epochs || (point->checkpoint && point->checkpoint->progress.has_stopped))) {
      log_.line("Final model exists: " + point->model);
      return log_.line("No further training is necessary.");
    }
    if (point) {
      log_.line(format("Starting from checkpoint. Loading network from '{}'.", point->model));
    } else if (job_.report.lines.is_on) {
      log_.line("Creating virgin network.");
    }
    Network network = point         ? load_point(*point)
                      : adaptation_ ? load_network(adaptation_->original_path())
                                    : builder_.build(log_, false);
    check_readers(network);
    const int64_t samples = precomputes_on_all_ ? 0 : job_.sgd.epoch_size;
    precompute(network, job_.reader, loader::Stretch::first(samples, job_.sgd.minibatch_sizes.at(0)), machine_, log_);
    run_training(job_, network, point, machine_, log_);
  }

 private:
  std::optional<RunFiles::Point> starting_point() const {
    std::optional<RunFiles::Point> point = resumes_ ? job_.files.latest() : std::nullopt;
    // An untrained model of our own is built again, because the config may have been corrected since.
    const bool is_untrained =
        point && point->checkpoint && point->epochs == 0 && point->checkpoint->progress.epoch_minibatches == 0;
    return is_untrained && builder_.exists() ? std::nullopt : point;
  }

  void check_readers(const Network& network) const {
    const std::vector<int> nodes = job_.criteria_of(network).nodes;
    check_reader(job_.reader, network, nodes);
    if (job_.validation_reader) check_reader(*job_.validation_reader, network, nodes);
  }

  Log& log_;
  Machine machine_;
  ConfiguredBuilder builder_;
  std::optional<Adaptation> adaptation_;
  TrainingJob job_;
  bool resumes_;
  bool precomputes_on_all_;
};

}  // namespace

std::unique_ptr<Action> make_train(const Config& command, Context& context) {
  return std::make_unique<Train>(command, context);
}

std::unique_ptr<Action> make_adapt(const Config& command, Context& context) {
  return std::make_unique<Train>(command, context, Adaptation(command));
}

}  // namespace cntk::sgd
