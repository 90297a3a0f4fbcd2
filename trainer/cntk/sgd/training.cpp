#include "sgd/training.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "converter/network_edits.h"
#include "distributed/carried_state.h"
#include "distributed/team.h"
#include "sgd/evaluation.h"
#include "sgd/interrupt.h"
#include "sgd/models.h"
#include "sgd/v1_checkpoint.h"

namespace cntk::sgd {
namespace {

using distributed::world;

/// Only the leader writes. No other rank is still reading when it begins, or goes on before it is done.
void on_leader(const std::function<void()>& write) {
  world().meet();
  if (world().leads()) write();
  world().meet();
}

class Training {
 public:
  Training(TrainingJob& job, Network network, Machine& machine, Log& log)
      : job_(job),
        log_(log),
        network_(std::move(network)),
        criteria_(job.criteria_of(network_)),
        is_summed_(graph_of(network_, {criteria_.nodes[0]}).outputs[0].layout == Layout::tensor),
        learning_(job.objective ? job.objective(network_) : network_, criteria_, job.reader,
                  {{job.sgd.learner, job.seed, job.sgd.recomputes}}, job.tracer, machine, log),
        step_(learning_.step()),
        team_(
            job.parallel, [this]() -> TrainStep& { return step_; }, learning_.device()),
        report_(job.report, network_, criteria_, job.sgd.epochs, log) {
    learning_.feeder().record_headings(network_);
    if (job.validation_reader)
      validation_.emplace(network_, criteria_, *job.validation_reader, std::nullopt, job.tracer, machine, log);
    introduce();
  }

  void start() {
    on_leader([&] { job_.files.forget(); });
    progress_.fingerprints = job_.fingerprints;
    save();
  }

  void resume(const RunFiles::Point& point) {
    restore(point);
    log_.line(format("Resuming at epoch {}, minibatch {}.", progress_.epochs + 1, progress_.epoch_minibatches + 1));
    last_good_ = point.model;
    // The final model of a shorter run will be replaced.
    if (point.model != job_.files.model_after(point.epochs)) save();
  }

  void run() {
    try {
      while (progress_.epochs < job_.sgd.epochs && !progress_.has_stopped) run_epoch();
    } catch (const NotFinite& failure) {
      fail("epoch {}, minibatch {}: {}. The rate for each sample was {:.8g}. The last good checkpoint is {}",
           progress_.epochs + 1, failure.step - progress_.minibatches + 1, failure.what(), progress_.rate, last_good_);
    }
    job_.profiler.finish(step_, log_);
    for (const auto& [name, best] : progress_.best) {
      log_.line(format("Best epoch for criterion '{}' is {} and model {} copied to {}", name, best.epoch,
                       job_.files.model_after(best.epoch), job_.files.best_model(name)));
    }
  }

 private:
  void introduce() {
    for (size_t i = 0; i < criteria_.nodes.size(); ++i) {
      log_.line(format("{} {} = {}", i == 0 ? "Training criterion:  " : "Evaluation criterion:", criteria_.names[i],
                       criteria_.operations[i]));
    }
    log_parameters(network_, step_.learnables(), job_.report.lines.is_on, log_);
    job_.sgd.warn_of_idle_keys(network_, converter::in_order(network_, {criteria_.nodes[0]}));
  }

  void enter(int64_t epoch) {
    if (const std::optional<std::string> change = team_.enter(epoch)) log_.line(*change);
  }

  void restore(const RunFiles::Point& point) {
    enter(point.epochs);
    if (point.checkpoint) {
      progress_ = point.checkpoint->progress;
      progress_.fingerprints = job_.fingerprints;
      return with_context(point.model + ": its checkpoint does not fit the config",
                          [&] { team_.restore(point.checkpoint->state); });
    }
    const Checkpoint cntks = read_cntk_checkpoint(point.model + ".ckp", network_, criteria_.nodes[0], job_.sgd.learner)
                                 .value_or(Checkpoint{});
    if (cntks.state.empty() && point.epochs > 0)
      log_.warn("no checkpoint suits this model and learner, so the learner's state, such as momentum, starts afresh");
    team_.restore(cntks.state);
    progress_ = cntks.progress;
    progress_.epochs = point.epochs;
    progress_.fingerprints = job_.fingerprints;
    if (job_.sgd.epoch_size == 0) {
      progress_.cursor.next.sweep = point.epochs;
    } else {
      progress_.end_sample = point.epochs * job_.sgd.epoch_size;
      progress_.cursor = learning_.feeder().end_of({.end_sample = progress_.end_sample});
    }
  }

  void save() {
    const TrainStep::State state = team_.state();
    on_leader([&] { last_good_ = job_.files.save(network_, progress_, state); });
    since_saved_ = {};
  }

  void save_partial() {
    team_.settle();
    store_parameters(step_, network_);
    Progress progress = progress_;
    TrainStep::State state = team_.state();
    if (team_.splits_minibatches()) {
      Ints rows;
      for (const loader::Cursor::Lane& lane : progress.cursor.lanes) rows.push_back(lane.piece);
      distributed::merge_carried(state, rows);
      for (size_t lane = 0; lane < rows.size(); ++lane) progress.cursor.lanes[lane].piece = rows[lane];
    }
    on_leader([&] { last_good_ = job_.files.save_partial(network_, progress, state); });
    since_saved_ = {};
  }

  /// Ranks notice a signal or the time at different points, so they decide together.
  void save_or_stop_if_due() {
    const int signal = noted_interrupt();
    const bool is_due = since_saved_.seconds() >= job_.checkpoint_seconds;
    const std::vector<double> votes = world().sum({signal != 0 ? 1.0 : 0.0, is_due ? 1.0 : 0.0});
    if (votes[0] + votes[1] == 0) return;
    save_partial();
    is_saved_ = votes[0] > 0;
    if (is_saved_) throw Interrupted{signal != 0 ? signal : SIGTERM};
    team_.begin();
  }

  void run_epoch() {
    try {
      stop_if_interrupted();
      enter(progress_.epochs);
      if (progress_.epoch_minibatches == 0 && !plan_epoch()) return;
      learn();
      finish_epoch();
    } catch (const Interrupted&) {
      // The other ranks may be anywhere by now.
      if (progress_.epoch_minibatches > 0 && !world().is_joined() && !is_saved_) save_partial();
      log_.line(
          format("Interrupted after {} epochs and {} minibatches. With makeMode = true, the same command goes on "
                 "from {}.",
                 progress_.epochs, progress_.epoch_minibatches, last_good_));
      throw;
    }
  }

  bool plan_epoch() {
    const Progress before = progress_;
    const int64_t size = job_.sgd.epoch_size;
    // An epoch's last sequence reaches past its end, which shortens the next.
    const int64_t begin = std::min(progress_.end_sample, progress_.cursor.samples);
    progress_.end_sample = size > 0 ? begin + size : INT64_MAX;
    progress_.end_sweep =
        size > 0 ? learning_.feeder().sweep_limit(progress_.cursor.next) : progress_.cursor.next.sweep + 1;
    progress_.cursor.lanes.clear();
    if (job_.adjustment.plan(progress_, std::bind_front(&Training::trial, this))) {
      step_.reset_totals();
      return true;
    }
    progress_ = before;
    progress_.has_stopped = true;
    save();
    return false;
  }

  loader::Stretch stretch(int64_t minibatch_size, bool is_split) const {
    return {minibatch_size, progress_.end_sweep, progress_.end_sample, job_.reader.truncation(),
            is_split ? data::Shard{world().rank(), world().size()} : data::Shard{}};
  }

  void learn_from(const loader::Minibatch& minibatch, double rate) {
    if (minibatch.batch.size() == 0 && !team_.shares_gradients()) return;
    LearnerSettings learner = job_.sgd.learner_at(progress_.epochs, rate);
    // A criterion that is one number for the minibatch counts the samples of the features, and not of the labels.
    if (is_summed_) learner.samples = learning_.feeder().feature_samples(minibatch);
    if (is_summed_ && team_.shares_gradients())
      learner.samples = static_cast<int64_t>(world().sum({static_cast<double>(learner.samples)})[0]);
    StepSettings settings = job_.sgd.nodes_at(progress_.epochs);
    settings.learner = learner.numbers();
    learning_.run(minibatch, settings);
  }

  double trial(double rate, int64_t minibatch_size, int64_t samples) {
    const TrainStep::State before = step_.state();
    step_.reset_totals();
    loader::Stretch part = stretch(minibatch_size, team_.shares_gradients());
    part.end_sample = std::min(part.end_sample, progress_.cursor.samples + samples);
    double criterion = Range::kInfinity;
    std::string outcome = "the criterion is not finite";
    try {
      loader::Prefetcher minibatches = learning_.feeder().read(progress_.cursor, part);
      while (const loader::Minibatch* minibatch = minibatches.next()) {
        learn_from(*minibatch, rate);
        stop_if_interrupted();
      }
      outcome = criteria_.text(step_.totals());
      criterion = mean_of(step_.totals()[0]);
    } catch (const NotFinite&) {  // NOLINT(bugprone-empty-catch): the search goes on to a smaller rate
    }
    log_.line(format(" Finished Mini-Epoch[{}]: {}; learningRatePerSample = {:.8g}; minibatchSize = {}",
                     progress_.epochs + 1, outcome, rate, minibatch_size));
    load_parameters(step_, network_);
    step_.restore(before);
    return world().sum({world().leads() ? criterion : 0})[0];
  }

  void learn() {
    report_.begin_epoch(progress_, job_.sgd.momentum_at(progress_.epochs), job_.sgd.nodes_at(progress_.epochs), step_);
    const loader::Stretch epoch = stretch(progress_.minibatch_size, team_.splits_minibatches());
    team_.begin();
    loader::Prefetcher minibatches = learning_.feeder().read(progress_.cursor, epoch);
    while (const loader::Minibatch* minibatch = minibatches.next()) {
      learn_from(*minibatch, progress_.rate);
      progress_.cursor = minibatch->after;
      ++progress_.epoch_minibatches;
      job_.profiler.count(step_, log_);
      report_.after_minibatch(progress_, fraction_done(*minibatch, epoch, epoch.end_sample - job_.sgd.epoch_size),
                              step_);
      int64_t own_samples = 0;
      for (const data::StreamData& stream : minibatch->batch.streams)
        own_samples = std::max(own_samples, stream.rows());
      if (team_.after_minibatch(own_samples, minibatch->samples)) save_or_stop_if_due();
    }
  }

  void finish_epoch() {
    Totals totals = team_.settle();
    store_parameters(step_, network_);
    // Until validation is over, an interrupt still finds the run within the epoch.
    Progress finished = progress_;
    ++finished.epochs;
    finished.samples += totals[0].samples;
    finished.minibatches += std::exchange(finished.epoch_minibatches, 0);
    report_.end_epoch(finished, step_);
    if (validation_) {
      const Totals validated = validate(*validation_, finished);
      if (job_.adjustment.follows_validation) totals = validated;
    }
    progress_ = std::move(finished);

    const size_t followed = job_.adjustment.follows_evaluation && totals.size() > 1 ? 1 : 0;
    const Adjustment::Review review = job_.adjustment.review(progress_, mean_of(totals[followed]));
    const int64_t reached = progress_.epochs;
    if (review.epochs_to_undo > 0) roll_back(reached - review.epochs_to_undo);
    if (progress_.epochs < reached && !review.stops) {
      const TrainStep::State state = team_.state();
      return on_leader([&] { job_.files.go_back(progress_, state, reached); });
    }
    progress_.has_stopped = review.stops;
    save();
    if (job_.report.lines.is_on) log_.line(format("SGD: Saving checkpoint model '{}'", last_good_));
    if (review.stops) log_.line("Finished training and saved final model");
  }

  Totals validate(FedStep& validation, Progress& progress) {
    load_parameters(validation.step(), network_);
    Totals totals = evaluate(validation, criteria_, job_.sgd.minibatch_sizes.at(progress_.epochs), 0, {}, log_);
    report_.validated(progress, totals);
    if (!job_.saves_best_models) return totals;
    std::vector<std::string> parts;
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::string& name = criteria_.names[i];
      Progress::Best& best = progress.best.try_emplace(name, Range::kInfinity, 0).first->second;
      if (mean_of(totals[i]) < best.value) {
        best = {mean_of(totals[i]), progress.epochs};
        if (world().leads()) job_.files.save_best(network_, name);
      }
      parts.push_back(format("{} = {:f} (Epoch {})", name, best.value, best.epoch));
    }
    log_.line("Best epoch per criterion so far: [Validate] " + join(parts, "; "));
    return totals;
  }

  /// What the review has decided stays.
  void roll_back(int64_t epochs) {
    const RunFiles::Point point = job_.files.after(epochs);
    log_.line(format("Loading (rolling back to) previous model with best training-criterion value: {}.", point.model));
    const Progress reviewed = progress_;
    network_ = load_point(point);
    load_parameters(step_, network_);
    restore(point);
    progress_.rate = reviewed.rate;
    progress_.rate_was_reduced = reviewed.rate_was_reduced;
    progress_.previous_criterion = reviewed.previous_criterion;
    progress_.best = reviewed.best;
    last_good_ = point.model;
  }

  TrainingJob& job_;
  Log& log_;
  Network network_;  // its parameters are those of the last model or checkpoint
  Criteria criteria_;
  bool is_summed_;
  FedStep learning_;
  TrainStep& step_;
  distributed::Team team_;
  std::optional<FedStep> validation_;
  Report report_;
  Progress progress_;
  std::string last_good_;
  bool is_saved_ = false;  // for an interrupt that is on its way up
  Stopwatch since_saved_;
  DeferredInterrupts interrupts_;
};

}  // namespace

void run_training(TrainingJob& job, const Network& network, const std::optional<RunFiles::Point>& point,
                  Machine& machine, Log& log) {
  Training training(job, as_saved(network), machine, log);
  point ? training.resume(*point) : training.start();
  training.run();
}

}  // namespace cntk::sgd
