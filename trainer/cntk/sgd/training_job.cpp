#include "sgd/training_job.h"

#include "converter/artifact.h"
#include "sgd/models.h"

namespace cntk::sgd {

using Purpose = loader::ReaderSettings::Purpose;

constexpr double kUsualCheckpointSeconds = 600;

TrainingJob::TrainingJob(const Config& command, Log& log)
    : keys(command.at(command.has("optimizer") ? "optimizer" : "SGD").section(), log),
      reader(command.at("reader"), Purpose::training, log.warner(), loader::Sources{}, log.teller()),
      sgd(keys, reader.minibatch_factor()),
      adjustment(keys, sgd, log),
      files(model_path(keys.section), sgd.epochs, keys.section.flag("keepCheckPointFiles", false)),
      checkpoint_seconds(keys.number("checkpointSeconds", kUsualCheckpointSeconds, Range::kPositive)),
      saves_best_models(keys.section.flag("saveBestModelPerCriterion", false)),
      seed(command.integer("randomSeedOffset", 0)),
      report(keys),
      tracer(keys.section),
      profiler(command),
      parallel(read_parallel_settings(command, keys, log)),
      criterion_name(keys.section.find("trainCriterionNodeName")),
      evaluation_names(keys.section.find("evalCriterionNodeName")) {
  if (converter::has_onnx_name(files.final_model())) {
    keys.section.at("modelPath")
        .reject(
            "standard ONNX can't hold a model that is in training; choose another ending, and export the result "
            "with cntk-convert --to onnx");
  }
  if (const auto given = command.find("cvReader"))
    validation_reader.emplace(*given, Purpose::scoring, log.warner(), loader::Sources{}, log.teller());
  keys.need(validation_reader || !saves_best_models, {"saveBestModelPerCriterion"}, "without a cvReader");
  // The reader decides, and has its own warning; CNTK wanted it said in both places.
  keys.need(!keys.section.flag("truncated", false) || command.at("reader").section().flag("truncated", false),
            {"truncated"}, "unless the reader has it too");
}

Criteria TrainingJob::criteria_of(const Network& network) const {
  std::vector<int> criterion = nodes_named(network, criterion_name);
  if (criterion.empty()) criterion = network.tagged("criterion");
  if (criterion.empty()) {
    fail("{}", keys.section.place().describe(
                   "the network has no criterion; list one in criterionNodes, or name it with trainCriterionNodeName"));
  }
  const std::vector<int> named = nodes_named(network, evaluation_names);
  return {network, {criterion[0]}, named.empty() ? network.tagged("evaluation") : named};
}

}  // namespace cntk::sgd
