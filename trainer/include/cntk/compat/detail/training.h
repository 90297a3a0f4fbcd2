// Part of CNTKLibrary.h: schedules, learners, trainers and evaluators.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <limits>

#include "function.h"
#include "readers.h"

namespace CNTK {

/// A value for each epoch, or for so many epochs. The last holds for ever.
template <typename T>
class TrainingParameterSchedule {
  using Stages = std::vector<std::pair<size_t, T>>;

 public:
  enum : size_t { FullDataSweep = 0, IgnoredMinibatchSize = 0 };

  TrainingParameterSchedule(T value, size_t minibatch_size = IgnoredMinibatchSize)
      : TrainingParameterSchedule(Stages(1, {1, value}), FullDataSweep, minibatch_size) {}
  TrainingParameterSchedule(const std::vector<T>& values, size_t epoch_size = FullDataSweep,
                            size_t minibatch_size = IgnoredMinibatchSize)
      : TrainingParameterSchedule(Stages(), epoch_size, minibatch_size) {
    for (const T& value : values) stages_.emplace_back(1, value);
  }
  TrainingParameterSchedule(Stages stages, size_t epoch_size = FullDataSweep,
                            size_t minibatch_size = IgnoredMinibatchSize)
      : stages_(std::move(stages)), epoch_size_(epoch_size), minibatch_size_(minibatch_size) {}

  /// After so many samples, or sweeps.
  T operator[](size_t count) const {
    return static_cast<T>(detail::call<double>("Schedule.At", {{"self", *this}, {"count", count}}));
  }
  bool IsSweepBased() const { return epoch_size_ == FullDataSweep; }
  size_t GetMinibatchSize() const { return minibatch_size_; }
  void SetMinibatchSize(size_t size) { minibatch_size_ = size; }
  TrainingParameterSchedule& Transform(const std::function<T(const T&)>& change) {
    for (auto& stage : stages_) stage.second = change(stage.second);
    return *this;
  }

  detail::Datum Pack() const {
    return detail::Datum::Dictionary(
        {{"stages", stages_}, {"epochSize", epoch_size_}, {"minibatchSize", minibatch_size_}});
  }
  static TrainingParameterSchedule Unpack(const cntk_datum& datum) {
    return TrainingParameterSchedule(detail::unpack<Stages>(detail::entry(datum, "stages")),
                                     detail::entry(datum, "epochSize").integer,
                                     detail::entry(datum, "minibatchSize").integer);
  }

 private:
  Stages stages_;
  size_t epoch_size_, minibatch_size_;
};

using LearningRateSchedule = TrainingParameterSchedule<double>;
using MomentumSchedule = TrainingParameterSchedule<double>;
using MinibatchSizeSchedule = TrainingParameterSchedule<size_t>;

template <typename T>
TrainingParameterSchedule<T> TrainingParameterPerSampleSchedule(T value) {
  return TrainingParameterSchedule<T>(value, 1);
}
template <typename T>
TrainingParameterSchedule<T> TrainingParameterPerSampleSchedule(const std::vector<T>& values, size_t epoch_size = 0) {
  return TrainingParameterSchedule<T>(values, epoch_size, 1);
}
template <typename T>
TrainingParameterSchedule<T> TrainingParameterPerSampleSchedule(const std::vector<std::pair<size_t, T>>& stages,
                                                                size_t epoch_size = 0) {
  return TrainingParameterSchedule<T>(stages, epoch_size, 1);
}

struct AdditionalLearningOptions {
  detail::Datum Pack() const {
    return detail::Datum::Dictionary(
        {{"l1", l1RegularizationWeight},
         {"l2", l2RegularizationWeight},
         {"noise", gaussianNoiseInjectionStdDev},
         {"clippingThreshold", gradientClippingThresholdPerSample},
         {"clipsElements", gradientClippingWithTruncation},
         {"minibatchSize",
          dictOptions.Contains(L"MinibatchSize") ? dictOptions[L"MinibatchSize"] : DictionaryValue()}});
  }

  double l1RegularizationWeight = 0;
  double l2RegularizationWeight = 0;
  TrainingParameterSchedule<double> gaussianNoiseInjectionStdDev = 0.0;
  double gradientClippingThresholdPerSample = std::numeric_limits<double>::infinity();
  bool gradientClippingWithTruncation = true;
  Dictionary dictOptions;
};

class Learner;
using LearnerPtr = std::shared_ptr<Learner>;

/// To define one, override Update(), which is given each parameter's gradient, summed over the samples.
class Learner {
 protected:
  using Gradients = std::unordered_map<Parameter, NDArrayViewPtr>;

 public:
  enum : size_t { IgnoredMinibatchSize = 0 };
  static constexpr const wchar_t* MinibatchSizeKey = L"MinibatchSize";

  virtual ~Learner() = default;

  virtual bool Update(Gradients& gradients, size_t samples, bool ends_sweep) = 0;
  virtual const std::vector<Parameter>& Parameters() const { return m_parameters; }
  virtual Dictionary CreateCheckpoint() { return Get<Dictionary>("Learner.CreateCheckpoint"); }
  virtual void RestoreFromCheckpoint(const Dictionary& checkpoint) {
    Get<void>("Learner.RestoreFromCheckpoint", {{"checkpoint", checkpoint}});
  }
  virtual void ResetSmoothedGradients() { Get<void>("Learner.ResetSmoothedGradients"); }

  virtual double LearningRate() const { return Get<double>("Learner.LearningRate"); }
  /// The schedule begins now.
  virtual void ResetLearningRate(const LearningRateSchedule& rate) {
    Get<void>("Learner.SetSchedule", {{"schedule", rate}, {"beginsNow", true}});
  }
  void SetLearningRateSchedule(const LearningRateSchedule& rate) {
    Get<void>("Learner.SetSchedule", {{"schedule", rate}});
  }
  LearningRateSchedule GetLearningRateSchedule() const { return Get<LearningRateSchedule>("Learner.Schedule"); }

  /// With IgnoredMinibatchSize, the rule sees the mean of the samples' gradients, rather than their sum.
  void SetMinibatchSize(size_t size) { Get<void>("Learner.SetMinibatchSize", {{"size", size}}); }
  size_t GetMinibatchSize() const { return Get<size_t>("Learner.MinibatchSize"); }
  bool IsCompatibleMode() const { return Get<bool>("Learner.IsCompatibleMode"); }

  size_t TotalNumberOfSamplesSeen() const { return Get<size_t>("Learner.Samples"); }
  size_t TotalNumberOfMinibatchesSeen() const { return Get<size_t>("Learner.Minibatches"); }
  size_t TotalNumberOfSweepsSeen() const { return Get<size_t>("Learner.Sweeps"); }

  detail::Datum Pack() const { return handle_; }
  static LearnerPtr Unpack(const cntk_datum& datum);

 protected:
  Learner(const std::vector<Parameter>& parameters, const LearningRateSchedule& rate,
          AdditionalLearningOptions options = {})
      : m_parameters(parameters),
        m_additionalOptions(std::move(options)),
        handle_(detail::call<detail::Handle>("Learner.Create",
                                             {{"parameters", parameters}, {"learningRateSchedule", rate}})) {}

  std::vector<Parameter> m_parameters;
  AdditionalLearningOptions m_additionalOptions;

 private:
  class BuiltIn;
  friend class Trainer;

  explicit Learner(detail::Handle handle) : handle_(std::move(handle)), is_built_in_(true) {
    m_parameters = Get<std::vector<Parameter>>("Learner.Parameters");
  }
  template <typename T>
  T Get(const char* name, detail::Datum::Entries arguments = {}) const {
    arguments.emplace_back("self", handle_);
    return detail::call<T>(name, arguments);
  }

  detail::Handle handle_;
  bool is_built_in_ = false;
};

class Learner::BuiltIn final : public Learner {
 public:
  explicit BuiltIn(detail::Handle handle) : Learner(std::move(handle)) {}

  bool Update(Gradients& gradients, size_t samples, bool ends_sweep) override {
    std::vector<NDArrayViewPtr> listed;
    for (const Parameter& parameter : m_parameters) listed.push_back(gradients.at(parameter));
    return Get<bool>("Learner.Update", {{"gradients", listed},
                                        {"samples", samples},
                                        {"endsSweep", ends_sweep},
                                        {"device", DeviceDescriptor::UseDefaultDevice()}});
  }
};

inline LearnerPtr Learner::Unpack(const cntk_datum& datum) {
  return std::make_shared<BuiltIn>(detail::unpack<detail::Handle>(datum));
}

class Evaluator : public std::enable_shared_from_this<Evaluator> {
 protected:
  using Values = detail::Values;
  using Minibatch = std::unordered_map<Variable, MinibatchData>;
  using Where = const DeviceDescriptor&;

 public:
  explicit Evaluator(FunctionPtr metric) : metric_(std::move(metric)) {
    if (metric_) handle_ = detail::call<detail::Handle>("Evaluator.Create", {{"evaluationFunction", metric_}});
  }
  virtual ~Evaluator() = default;

  FunctionPtr EvaluationFunction() const { return metric_; }
  /// The mean of the metric.
  double TestMinibatch(const Values& arguments, Where device = DeviceDescriptor::UseDefaultDevice()) {
    if (!handle_) throw std::logic_error("there is no evaluation function");
    return detail::call<double>("Evaluator.TestMinibatch",
                                {{"self", handle_}, {"arguments", detail::feeds(arguments)}, {"device", device}});
  }
  double TestMinibatch(const Values& arguments, Values& outputs, Where device = DeviceDescriptor::UseDefaultDevice()) {
    const double mean = TestMinibatch(arguments, device);
    if (!outputs.empty()) metric_->Evaluate(arguments, outputs, device);
    return mean;
  }
  // As templates, these lose to the others where a list in braces would suit both.
  template <typename = void>
  double TestMinibatch(const Minibatch& arguments, Where device = DeviceDescriptor::UseDefaultDevice()) {
    return TestMinibatch(ValuesOf(arguments), device);
  }
  template <typename = void>
  double TestMinibatch(const Minibatch& arguments, Values& outputs,
                       Where device = DeviceDescriptor::UseDefaultDevice()) {
    return TestMinibatch(ValuesOf(arguments), outputs, device);
  }
  /// Does nothing, as there are no progress writers.
  void SummarizeTestProgress() {}

 protected:
  static Values ValuesOf(const Minibatch& minibatch) {
    Values values;
    for (const auto& each : minibatch) values[each.first] = each.second.data;
    return values;
  }

 private:
  FunctionPtr metric_;
  detail::Handle handle_;
};
using EvaluatorPtr = std::shared_ptr<Evaluator>;

/// There are none, so a list of them is always empty.
class ProgressWriter;
using ProgressWriterPtr = std::shared_ptr<ProgressWriter>;

inline EvaluatorPtr CreateEvaluator(const FunctionPtr& metric, const std::vector<ProgressWriterPtr>& /*none*/ = {}) {
  return MakeSharedObject<Evaluator>(metric);
}

enum class DataUnit : unsigned int { Sweep, Sample, Minibatch };

class Trainer : public Evaluator {
 public:
  Trainer(FunctionPtr model, FunctionPtr loss, const FunctionPtr& metric, std::vector<LearnerPtr> learners)
      : Evaluator(metric),
        model_(std::move(model)),
        loss_(std::move(loss)),
        learners_(std::move(learners)),
        handle_(detail::call<detail::Handle>(
            "Trainer.Create",
            {{"model", model_}, {"lossFunction", loss_}, {"evaluationFunction", metric}, {"learners", learners_}})) {}

  /// False if the minibatch is empty, or every rate is 0. If the loss is not finite, it throws and changes nothing.
  bool TrainMinibatch(const Values& arguments, bool ends_sweep, Values& outputs,
                      Where device = DeviceDescriptor::UseDefaultDevice()) {
    const detail::Reply reply("Trainer.TrainMinibatch", {{"self", handle_},
                                                         {"arguments", detail::feeds(arguments)},
                                                         {"endsSweep", ends_sweep},
                                                         {"outputs", detail::keys(outputs)},
                                                         {"device", device}});
    detail::store(reply["values"], outputs);
    bool has_learned = detail::unpack<bool>(reply["hasLearned"]);
    for (const LearnerPtr& learner : learners_) {
      if (!learner->is_built_in_ && PreviousMinibatchSampleCount() > 0) has_learned |= Teach(*learner, ends_sweep);
    }
    return has_learned;
  }
  bool TrainMinibatch(const Values& arguments, bool ends_sweep, Where device = DeviceDescriptor::UseDefaultDevice()) {
    Values none;
    return TrainMinibatch(arguments, ends_sweep, none, device);
  }
  bool TrainMinibatch(const Minibatch& arguments, Values& outputs,
                      Where device = DeviceDescriptor::UseDefaultDevice()) {
    const auto ends_sweep = [](const Minibatch::value_type& each) { return each.second.sweepEnd; };
    return TrainMinibatch(ValuesOf(arguments), std::any_of(arguments.begin(), arguments.end(), ends_sweep), outputs,
                          device);
  }
  bool TrainMinibatch(const Minibatch& arguments, Where device = DeviceDescriptor::UseDefaultDevice()) {
    Values none;
    return TrainMinibatch(arguments, none, device);
  }

  double PreviousMinibatchLossAverage() const {
    return detail::call<double>("Trainer.LatestMean", {{"self", handle_}, {"criterion", 0}});
  }
  double PreviousMinibatchEvaluationAverage() const {
    return detail::call<double>("Trainer.LatestMean", {{"self", handle_}, {"criterion", 1}});
  }
  size_t PreviousMinibatchSampleCount() const {
    return detail::call<size_t>("Trainer.LatestSamples", {{"self", handle_}});
  }
  size_t TotalNumberOfSamplesSeen() const { return TotalNumberOfUnitsSeen(); }
  size_t TotalNumberOfUnitsSeen(DataUnit unit = DataUnit::Sample) const {
    const Learner& first = *learners_[0];
    return unit == DataUnit::Sweep    ? first.TotalNumberOfSweepsSeen()
           : unit == DataUnit::Sample ? first.TotalNumberOfSamplesSeen()
                                      : first.TotalNumberOfMinibatchesSeen();
  }
  /// Not in CNTK. The precision of products: L"fp32", or on a GPU L"fp16" or L"bf16".
  void SetPrecision(const std::wstring& precision) { Configure(L"precision", precision); }
  /// Not in CNTK. Saves memory, by computing the forward pass's values again for the backward pass.
  void SetRecomputation(bool on) { Configure(L"recompute", on); }
  /// Does nothing, as there are no progress writers.
  void SummarizeTrainingProgress() {}

  /// Writes the model, and beside it `path`.ckp. The state of a learner that a user has defined goes in `external`.
  void SaveCheckpoint(const std::wstring& path, const Dictionary& external = Dictionary()) {
    detail::call("Trainer.SaveCheckpoint", {{"self", handle_}, {"path", path}, {"externalState", external}});
  }
  Dictionary RestoreFromCheckpoint(const std::wstring& path) {
    return detail::call<Dictionary>("Trainer.RestoreFromCheckpoint", {{"self", handle_}, {"path", path}});
  }

  FunctionPtr Model() const { return model_; }
  FunctionPtr LossFunction() const { return loss_; }
  const std::vector<LearnerPtr>& ParameterLearners() const { return learners_; }

 private:
  void Configure(const std::wstring& name, const DictionaryValue& value) {
    Dictionary settings;
    settings[name] = value;
    detail::call("Trainer.Configure", {{"self", handle_}, {"settings", settings}});
  }

  bool Teach(Learner& learner, bool ends_sweep) {
    const auto listed = detail::call<std::vector<NDArrayViewPtr>>("Trainer.Gradients",
                                                                  {{"self", handle_}, {"learner", learner.Pack()}});
    Learner::Gradients gradients;
    for (size_t i = 0; i < listed.size(); ++i) gradients[learner.m_parameters[i]] = listed[i];
    const size_t samples = PreviousMinibatchSampleCount();
    const bool has_learned = learner.Update(gradients, samples, ends_sweep);
    learner.Get<void>("Learner.Count", {{"samples", samples}, {"endsSweep", ends_sweep}});
    return has_learned;
  }

  FunctionPtr model_, loss_;
  std::vector<LearnerPtr> learners_;
  detail::Handle handle_;
};
using TrainerPtr = std::shared_ptr<Trainer>;

inline TrainerPtr CreateTrainer(const FunctionPtr& model, const FunctionPtr& loss, const FunctionPtr& metric,
                                const std::vector<LearnerPtr>& learners,
                                const std::vector<ProgressWriterPtr>& /*none*/ = {}) {
  return MakeSharedObject<Trainer>(model, loss, metric, learners);
}
inline TrainerPtr CreateTrainer(const FunctionPtr& model, const FunctionPtr& loss,
                                const std::vector<LearnerPtr>& learners,
                                const std::vector<ProgressWriterPtr>& /*none*/ = {}) {
  return MakeSharedObject<Trainer>(model, loss, nullptr, learners);
}

namespace Internal {

class TensorBoardFileWriter final {
 public:
  explicit TensorBoardFileWriter(const std::wstring& folder, const FunctionPtr& model = nullptr)
      : handle_(detail::call<detail::Handle>("TensorBoard.Create", {{"folder", folder}, {"model", model}})) {}

  void WriteValue(const std::wstring& name, float value, uint64_t step) {
    detail::call("TensorBoard.WriteValue", {{"self", handle_}, {"name", name}, {"value", value}, {"step", step}});
  }
  /// Each value is written at once.
  bool Flush() { return true; }
  bool Close() { return true; }

 private:
  detail::Handle handle_;
};

}  // namespace Internal
}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
