#include "sgd/parallel_settings.h"

#include <cmath>

#include "base/text.h"

namespace cntk::sgd {
namespace {

using distributed::Settings;
using distributed::world;
using Method = Settings::Method;

/// As in CNTK, several ranks turn it on. In an SGD section, the same key is a section.
bool is_switched_on(const Config& config) {
  const std::optional<Setting> given = config.find("parallelTrain");
  return given && !given->is_section() ? given->flag() : distributed::World::launched() > 1;
}

void read_data_parallel(const Keys& parallel, const Keys& keys, Settings& settings) {
  constexpr int64_t kMostBits = 64;
  if (const auto given = keys.section.find("gradientBits")) {
    settings.bits = given->integers();
    if (std::ranges::min(settings.bits) < 1 || std::ranges::max(settings.bits) > kMostBits)
      given->reject("expected 1 to 64 bits");
  }
  settings.gradients.splits_at_zero = keys.section.flag("useZeroThresholdFor1BitQuantization", true);
  settings.gradients.is_late = keys.section.flag("useBufferedAsyncGradientAggregation", false);
  settings.gradients.in_half = parallel.section.flag("useFp16AllReduce", false);
}

void read_block_size(const Keys& keys, int64_t usual_per_rank, Settings& settings) {
  const std::string_view key = keys.one_of({"blockSize", "blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames"});
  const int64_t given = key.empty() ? usual_per_rank : keys.integer(key, 0, 1);
  settings.block_samples = {key == "blockSize" ? given : given * world().size()};
}

void read_block_momentum(const Keys& keys, Settings& settings) {
  Settings::BlockMomentum& block = settings.block;
  block.rate = keys.number("blockLearningRate", 1, Range::kPositive);
  block.is_nesterov = keys.section.flag("useNesterovMomentum", true);
  block.resets_learner = keys.section.flag("resetSGDMomentum", true);
  if (keys.one_of({"blockMomentumPerSync", "blockMomentumAsTimeConstant"}) == "blockMomentumAsTimeConstant") {
    block.momentum =
        std::exp(-static_cast<double>(settings.block_samples[0]) / keys.number("blockMomentumAsTimeConstant", 0));
  } else {
    block.momentum = keys.number("blockMomentumPerSync", 1 - 1.0 / world().size(), Range::kFraction);
  }
}

void read_asynchronous(const Keys& keys, Settings& settings, Log& log) {
  constexpr int64_t kUsualSamples = 256;
  const std::string_view key = keys.one_of({"syncPeriodPerWorker", "syncPeriod"});
  settings.block_samples = {kUsualSamples};
  if (!key.empty()) {
    settings.block_samples = keys.section.at(key).integers();
    if (std::ranges::min(settings.block_samples) < 1) keys.section.at(key).reject("expected positive integers");
  }
  for (int64_t& samples : settings.block_samples) samples *= world().size();
  if (keys.section.flag("SimModelAverage", false)) settings.method = Method::model_averaging;
  keys.need(!keys.section.flag("UsePipeline", false), {"UsePipeline"}, "here: a rank waits for its own exchange");

  const auto given = keys.section.find("AdjustLearningRateAtBeginning");
  if (!given) return;
  const Keys section(given->section(), log);
  const auto kind = section.section.find("adjustType");
  Settings::Easing& easing = settings.easing;
  easing.kind = kind ? static_cast<Settings::Easing::Kind>(kind->choice({"none", "linearly", "staircase"}))
                     : Settings::Easing::Kind::staircase;
  easing.share = section.number("adjustCoefficient", easing.share, Range::kPositive);
  easing.exchanges = section.integer("adjustPerMinibatches", easing.exchanges, 1);
}

}  // namespace

void join_ranks(const Config& config, Log& log) {
  const bool is_on = is_switched_on(config);
  const int launched = distributed::World::launched();
  // Each would train alone, and write over the others' files.
  if (!is_on && launched > 1) fail("{} processes have been started, which needs parallelTrain = true", launched);
  if (!is_on || launched == 0) return;
  with_context("parallelTrain needs MPI, which can't be started", [] { world().join(); });
  if (!world().leads()) log.silence();
}

Settings read_parallel_settings(const Config& command, const Keys& sgd, Log& log) {
  constexpr int64_t kAveragingSamples = 40000;
  constexpr int64_t kBlockMomentumSamples = 120000;
  const std::vector<std::string_view> methods{"none", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD",
                                              "DataParallelASGD"};
  Settings settings;
  const auto given = sgd.section.find("ParallelTrain");
  const bool has_section = given && given->is_section();
  if (has_section && !is_switched_on(command)) {
    log.warn(given->describe("has no effect without parallelTrain = true"));
    return settings;
  }
  if (has_section) {
    const Keys parallel(given->section(), log);
    if (const auto method = parallel.section.find("parallelizationMethod"))
      settings.method = static_cast<Method>(method->choice(methods));
    settings.first_epoch = parallel.integer("parallelizationStartEpoch", 1, 1) - 1;
    // Configs keep the sections of several methods, and choose one. Ranks always take only their share of the data.
    for (const std::string_view key : methods) parallel.section.find(key);
    for (const char* key : {"distributedMBReading", "syncPerfStats", "useV2Aggregator"}) parallel.section.find(key);

    const Keys keys(parallel.section.section_or_empty(methods[static_cast<size_t>(settings.method)]), log);
    if (settings.method == Method::data_parallel) read_data_parallel(parallel, keys, settings);
    if (settings.method == Method::model_averaging) read_block_size(keys, kAveragingSamples, settings);
    if (settings.method == Method::block_momentum) {
      read_block_size(keys, kBlockMomentumSamples, settings);
      read_block_momentum(keys, settings);
    }
    if (settings.method == Method::asynchronous) read_asynchronous(keys, settings, log);
    if (settings.gradients.in_half && lower_case(command.text("precision", "")) == "double")
      parallel.section.at("useFp16AllReduce").reject("it needs precision = float");
  }
  if (settings.method == Method::none && world().size() > 1)
    log.warn(sgd.section.place().describe("no parallelizationMethod is chosen, so every rank does all the work"));
  if (settings.method != Method::none && !world().is_joined()) {
    log.line("Training in one process, because neither mpirun nor srun has started this one.");
    settings.method = Method::none;
  }
  return settings;
}

}  // namespace cntk::sgd
