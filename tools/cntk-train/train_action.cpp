#include "action.h"
#include "base/file_system.h"
#include "base/output.h"
#include "builder/load.h"
#include "converter/network_edits.h"
#include "sgd/adaptation.h"
#include "sgd/feeder.h"
#include "sgd/models.h"
#include "sgd/origins.h"
#include "sgd/statistics.h"
#include "sgd/training.h"

namespace cntk::sgd {
namespace {

using distributed::world;

/// The lines that CNTK printed for a cluster's dashboard.
ProgressListener progress_tracing(const Context& context, int64_t epochs_before) {
  return [&context, epochs_before](double epochs, double criterion) {
    const double done = (static_cast<double>(epochs_before) + epochs) / static_cast<double>(context.total_epochs);
    write_standard_output(format("PROGRESS: {:.2f}%\nEVALERR: {:.7f}%\n", 100 * done, criterion));
  };
}

constexpr std::string_view kAfresh = "To train afresh, give makeMode=false or another modelPath";

class Train final : public Action {
 public:
  Train(const Config& command, Context& context, std::optional<Adaptation> adaptation = {})
      : command_(command),
        log_(context.log),
        machine_(command),
        builder_(command, machine_.precision()),
        adaptation_(std::move(adaptation)),
        job_(command, log_),
        resumes_(command.flag("makeMode", true)),
        precomputes_on_all_(job_.keys.section.flag("UseAllDataForPreComputedNode", true)) {
    if (command.flag("progressTracing", false) && world().leads())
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
    std::optional<Network> network = point ? load_point(*point) : builder_.build_if_possible(log_);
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
    std::optional<RunFiles::Point> point = starting_point();
    // A finished run writes nothing, so it needs no lock, and its folder may be read-only.
    std::unique_ptr<FileLock> lock;
    if (!is_finished(point)) {
      if (world().leads()) lock = job_.files.lock();
      world().meet();
      point = starting_point();
    }
    std::optional<Network> saved = point ? std::optional(load_point(*point)) : std::nullopt;
    compare_data(point);
    if (point && saved && builder_.exists()) compare_network(*point, *saved);
    if (point && is_finished(point)) {
      log_.line("Final model exists: " + point->model);
      return log_.line("No further training is necessary.");
    }
    job_.files.take_over();
    if (point) {
      log_.line(format("Starting from checkpoint. Loading network from '{}'.", point->model));
    } else if (job_.report.lines.is_on) {
      log_.line("Creating virgin network.");
    }
    Network network = saved         ? std::move(*saved)
                      : adaptation_ ? load_network(adaptation_->original_path())
                                    : builder_.build(log_);
    if (!point && !adaptation_) job_.fingerprints.network = fingerprint_of(network);
    if (world().leads()) job_.files.check_writable(point ? point->epochs : -1);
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

  bool is_finished(const std::optional<RunFiles::Point>& point) const {
    return point &&
           (point->epochs >= job_.sgd.epochs || (point->checkpoint && point->checkpoint->progress.has_stopped));
  }

  void compare_data(const std::optional<RunFiles::Point>& point) {
    const std::vector<uint32_t> earlier =
        point && point->checkpoint ? point->checkpoint->progress.fingerprints.data : std::vector<uint32_t>{};
    for (const char* key : {"reader", "cvReader"}) {
      const std::optional<Setting> reader = command_.find(key);
      for (const std::string& file : reader ? files_named_in(*reader) : std::vector<std::string>{}) {
        const uint32_t now = job_.fingerprints.data.emplace_back(fingerprint_of_file(file));
        if (!point || earlier.empty() || std::ranges::count(earlier, now) != 0) continue;
        log_.warn(format("{} is not the data that {} was trained with. {}", file, point->model, kAfresh));
      }
    }
  }

  void compare_network(const RunFiles::Point& point, const Network& saved) {
    std::optional<uint32_t>& first = job_.fingerprints.network;
    if (point.checkpoint) first = point.checkpoint->progress.fingerprints.network;
    std::string difference = "is not that of";
    try {
      const Network built = builder_.build_quietly();
      const uint32_t now = fingerprint_of(built);
      // A model that has been put at M.0 is meant to stand in for the builder's.
      if (first ? first == now : point.epochs == 0 || learns_same_shapes(built, saved)) {
        first = now;
        return;
      }
    } catch (const MissingModel&) {
      return;
    } catch (const Error& error) {
      difference = format("can't be built ({}), and so is not that of", error.what());
    }
    fail("the config's network {} {}. {}. To go on with the saved network, remove the config's builder", difference,
         point.model, kAfresh);
  }

  void check_readers(const Network& network) const {
    const std::vector<int> nodes = job_.criteria_of(network).nodes;
    check_reader(job_.reader, network, nodes);
    if (job_.validation_reader) check_reader(*job_.validation_reader, network, nodes);
  }

  Config command_;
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
