#include "sgd/report.h"

#include <cmath>

#include "distributed/world.h"

namespace cntk::sgd {

constexpr int64_t kUsualInterval = 10;

ReportSettings::ReportSettings(const Keys& sgd)
    : lines(sgd, kUsualInterval),
      tensorboard_folder(portable_path(sgd.section.text("tensorBoardLogDir", ""))),
      tensorboard_interval(sgd.integer("tensorBoardNumMBsToLogResult", lines.every)) {
  sgd.need(!tensorboard_folder.empty(), {"tensorBoardNumMBsToLogResult"}, "without tensorBoardLogDir");
}

Report::Report(const ReportSettings& settings, const Network& network, const Criteria& criteria, int64_t epochs,
               Log& log)
    : settings_(&settings), criteria_(&criteria), epochs_(epochs), log_(&log) {
  if (!settings.tensorboard_folder.empty() && distributed::world().leads())
    tensorboard_.emplace(settings.tensorboard_folder, network);
}

void Report::log_change(std::string_view name, std::optional<double> before, std::optional<double> now) {
  if (now && now != before) log_->line(format("Setting {} to {:.8g}.", name, *now));
}

void Report::begin_epoch(const Progress& progress, const PerSamples& momentum, const StepSettings& nodes,
                         TrainStep& step) {
  log_change("dropout rate", last_nodes_.dropout_rate, nodes.dropout_rate);
  log_change("batch normalization time constant", last_nodes_.normalization_time_constant,
             nodes.normalization_time_constant);
  log_change("batch normalization blend time constant", last_nodes_.blend_time_constant, nodes.blend_time_constant);
  last_nodes_ = nodes;

  const auto size = static_cast<double>(progress.minibatch_size);
  const double meant_for = momentum.samples == PerSamples::kAnySize ? size : static_cast<double>(momentum.samples);
  const std::string settings =
      format("learning rate per sample = {:f}  effective momentum = {:f}  momentum as time constant = {:.1f} samples",
             progress.rate, std::pow(momentum.value, size / meant_for),
             momentum.value > 0 ? -meant_for / std::log(momentum.value) : 0);
  if (settings_->lines.is_on) log_->line();
  if (std::exchange(last_settings_, settings) != settings || settings_->lines.is_on)
    log_->line(format("Starting Epoch {}: {}", progress.epochs + 1, settings));
  if (settings_->lines.is_on) log_->line("Starting minibatch loop.");

  label_ = format("Epoch {} of {}", progress.epochs + 1, epochs_);
  logged_ = progress.epoch_minibatches;
  at_last_line_ = at_last_event_ = step.totals();
  epoch_time_ = line_time_ = {};
}

void Report::after_minibatch(const Progress& progress, double fraction, TrainStep& step) {
  const int64_t count = progress.epoch_minibatches;
  if (settings_->lines.is_due(count) && (settings_->lines.is_on || settings_->listener)) {
    const Totals totals = step.totals();
    const Totals recent = since(totals, std::exchange(at_last_line_, totals));
    const double seconds = std::exchange(line_time_, {}).seconds();
    if (settings_->lines.is_on) {
      log_->line(
          format(" Epoch[{:2} of {}]-Minibatch[{:4}-{:4}, {:.2f}%]: {}; time = {:.4f}s; samplesPerSecond = {:.1f}",
                 progress.epochs + 1, epochs_, std::exchange(logged_, count) + 1, count, 100 * fraction,
                 criteria_->text(recent), seconds, static_cast<double>(recent[0].samples) / seconds));
    }
    if (settings_->listener) settings_->listener(static_cast<double>(progress.epochs) + fraction, mean_of(recent[0]));
  }
  const int64_t overall = progress.minibatches + count;
  if (tensorboard_ && settings_->tensorboard_interval > 0 && overall % settings_->tensorboard_interval == 0) {
    const Totals totals = step.totals();
    plot("minibatch/", since(totals, std::exchange(at_last_event_, totals)), overall);
  }
  log_->show_progress(label_, fraction);
}

void Report::end_epoch(const Progress& progress, TrainStep& step) {
  const Totals totals = step.totals();
  log_->line(format(
      "Finished Epoch[{:2} of {}]: [Training] {}; totalSamplesSeen = {}; learningRatePerSample = {:.8g}; "
      "epochTime={:.6g}s",
      progress.epochs, epochs_, criteria_->text(totals), progress.samples, progress.rate, epoch_time_.seconds()));
  if (const auto [scale, skipped] = step.loss_scale(); scale != 1 || skipped > 0)
    log_->line(format("The loss scale is {:g}; {} minibatches have been skipped for overflow.", scale, skipped));
  plot("summary/", totals, progress.epochs);
  if (settings_->listener) settings_->listener(static_cast<double>(progress.epochs), mean_of(totals[0]));
}

void Report::validated(const Progress& progress, const Totals& totals) {
  log_->line(format("Finished Epoch[{:2} of {}]: [Validate] {}", progress.epochs, epochs_, criteria_->text(totals)));
  plot("summary/test_", totals, progress.epochs);
}

void Report::plot(std::string_view prefix, const Totals& totals, int64_t step) {
  for (size_t i = 0; tensorboard_ && i < totals.size(); ++i)
    tensorboard_->add(format("{}{}", prefix, criteria_->names[i]), mean_of(totals[i]), step);
}

}  // namespace cntk::sgd
