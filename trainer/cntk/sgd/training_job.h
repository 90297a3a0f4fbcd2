#pragma once

#include "data/loader/reader_settings.h"
#include "sgd/adjustment.h"
#include "sgd/parallel_settings.h"
#include "sgd/profiler.h"
#include "sgd/report.h"
#include "sgd/run_files.h"
#include "sgd/tracer.h"

namespace cntk::sgd {

/// All that a train command says, besides its network and its machine. Making one opens no file.
struct TrainingJob {
  TrainingJob(const Config& command, Log& log);
  TrainingJob(const TrainingJob&) = delete;
  TrainingJob& operator=(const TrainingJob&) = delete;
  ~TrainingJob() = default;

  /// The criterion, and then the evaluation nodes.
  Criteria criteria_of(const Network& network) const;

  Keys keys;  ///< of the SGD section
  loader::ReaderSettings reader;
  SgdSettings sgd;
  Adjustment adjustment;
  std::optional<loader::ReaderSettings> validation_reader;
  RunFiles files;
  double checkpoint_seconds;
  bool saves_best_models;
  int64_t seed;
  ReportSettings report;
  Tracer tracer;
  Profiler profiler;
  distributed::Settings parallel;
  /// If set, gives the network to take gradients of, by adding nodes that don't learn.
  std::function<Network(Network)> objective;
  /// For its checkpoints.
  Progress::Fingerprints fingerprints;
  std::optional<Setting> criterion_name, evaluation_names;
};

}  // namespace cntk::sgd
