#include "step/step.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/subnormals.h"
#include "base/system.h"
#include "base/text.h"
#include "step/diagnosis.h"
#include "step/in_place.h"
#include "step/memory_advice.h"
#include "step/step_inputs.h"

namespace cntk {
namespace {

using Kind = Module::Variable::Kind;

/// Packed minibatches come in a few hundred sizes.
constexpr size_t kSizesKept = 512;

std::string carried_name(size_t index) { return format("carried/{}", index); }

Tensor fitted(const Tensor& given, DType dtype, const Extents& extents, const std::string& name) {
  if (given.extents() != extents)
    fail("{} should have the shape {}, not {}", quote(name), to_string(extents), to_string(given.extents()));
  return given.converted(dtype);
}

std::vector<VariableBinding::Use> uses_of(const Module& module) {
  std::vector<VariableBinding::Use> uses;
  for (const Module::Variable& variable : module.variables)
    uses.push_back({variable.storage, variable.arrangement, variable.output >= 0});
  return uses;
}

}  // namespace

class TrainStep::Runner {
 public:
  Runner(TrainingModule module, const Device& device, const StepOptions& options)
      : graph(build_step_graph(module, options, device)),
        samples(graph.criteria.size()),
        module_(std::move(module)),
        device_(device),
        options_(options),
        stream_(device.open_stream(threads_for(options.threads))),
        report_(graph.model.graph.outputs[graph.report].dim(0).constant(), *stream_),
        program_(compile_in_place(graph, device, options, report_)),
        executor_(*program_, *stream_, kSizesKept),
        inputs_(graph, device, *stream_, threads_for(options.threads)),
        variables_(uses_of(graph.model), device, *stream_),
        addresses_(graph.model.graph.inputs.size()),
        memory_(addresses_.size()) {
    for (size_t i = 0; i < graph.model.variables.size(); ++i)
      addresses_[graph.model.variables[i].input] = variables_.address(i);
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    try {
      stream_->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody wants the last step's results
    }
    // So that the binding can tell which values anyone else still wants.
    graph.model.variables.clear();
    module_.model.variables.clear();
  }

  void run(const StepData& data, const StepSettings& settings) {
    constexpr uint64_t kSeedSpacing = 0x9e3779b97f4a7c15ULL;
    stream_->activate();
    const uint64_t counter = settings.seed.value_or(options_.seed) * kSeedSpacing + settings.steps.value_or(steps);
    Sizes sizes = inputs_.prepare(data, settings, static_cast<int64_t>(counter));
    finish();
    for (const int64_t source : data.continues) {
      if (!graph.model.carried.empty() && (source < -1 || source >= carried_rows))
        fail("there was no sequence {} in the last minibatch to continue", source);
    }
    downloads_.clear();
    sizes_ = std::move(sizes);
    sizes_.set(kCarriedRows, carried_rows);
    if (options_.exchange) options_.exchange->agree_on(sizes_);
    inputs_.send(addresses_);
    for (size_t i = 0; i < addresses_.size(); ++i) executor_.set_input(i, addresses_[i]);
    const WithoutSubnormals mode;
    report_.expect();
    execute();
    is_pending_ = true;
    // Processes must all learn of a failure at the same point.
    if (device_.shares_host_memory() || options_.exchange) finish();
  }

  /// Waits for the last step, and counts it unless it has failed.
  void finish() {
    stream_->activate();
    if (!std::exchange(is_pending_, false)) return;
    stream_->synchronize();
    note_times();
    if (report_[0] == 0) {
      std::string origin = find_not_finite();
      if (options_.exchange) origin = options_.exchange->first_of(origin);
      throw NotFinite("the criterion is not finite; the first value that is not is that of " +
                          (origin.empty() ? "the sum of the criterion" : origin),
                      steps);
    }
    ++steps;
    for (size_t i = 0; i < samples.size(); ++i)
      samples[i] = graph.criteria[i].samples == 0 ? 1 : samples[i] + latest_samples(i);
    for (const CarriedState& state : graph.model.carried) {
      const Value& last = output(state.output);
      carried_rows = sizes_.get(kBatch);
      fill(state.input, executor_.output(state.output),
           element_count(evaluate(last.shape(), sizes_)) * size_of(last.dtype()));
    }
  }

  std::vector<Total> latest() {
    if (is_pending_ && (!report_.arrives() || report_[0] == 0)) finish();
    std::vector<Total> added(samples.size());
    for (size_t i = 0; i < added.size(); ++i) added[i] = {report_[1 + i], latest_samples(i)};
    return added;
  }

  int64_t latest_samples(size_t criterion) const {
    return options_.exchange ? static_cast<int64_t>(report_[1 + samples.size() + criterion])
                             : graph.criteria.at(criterion).samples.evaluate(sizes_);
  }

  Tensor read_input(int position) { return download(input_type(position), addresses_[position]); }
  Tensor read_output(int position) { return download(output(position).type(), executor_.output(position)); }

  TensorView view(const Port& port) {
    finish();
    const Tensor& values = downloads_[port.position] = read_output(port.position);
    TensorView view{values.dtype(), values.data(), values.extents()};
    if (port.offsets < 0) return view;
    // A value and its gradient share these.
    const auto [offsets, is_new] = downloads_.try_emplace(port.offsets);
    if (is_new) offsets->second = read_output(port.offsets);
    view.sequence_starts = std::span(offsets->second.data<int64_t>(), offsets->second.size());
    return view;
  }

  void write_input(int position, const Tensor& tensor) {
    fill(position, tensor.data(), tensor.bytes());
    stream_->synchronize();
  }

  const Type& input_type(int position) const { return graph.model.graph.inputs[position].type(); }

  /// Null if there is no such variable.
  DeviceVariable* find(std::string_view name) const {
    const auto found = std::ranges::find_if(graph.model.variables, [&](const Module::Variable& variable) {
      return variable.kind != Kind::parameter && variable.name == name;
    });
    return found == graph.model.variables.end() ? nullptr : found->storage.get();
  }

  /// Calls move(the parameter's memory, its place in the flat tensor, bytes), and returns the count of elements.
  int64_t for_each_flat(Parameters which, const std::function<void(std::byte*, size_t, size_t)>& move) {
    finish();
    const DType type = flat_type();
    const VariableBinding::Lease lease(variables_);
    size_t offset = 0;
    for (size_t i = 0; i < graph.model.variables.size(); ++i) {
      const Module::Variable& variable = graph.model.variables[i];
      if (variable.kind != Kind::parameter || variable.output < 0 ||
          graph.learnables.contains(i) != (which == Parameters::learned))
        continue;
      if (variable.storage->dtype() != type) refuse("parallel training needs all parameters in one precision");
      const size_t bytes = element_count(variable.storage->extents()) * size_of(type);
      move(variables_.address(i), offset, bytes);
      offset += bytes;
    }
    stream_->synchronize();
    return static_cast<int64_t>(offset / size_of(type));
  }
  DType flat_type() const { return computed_as(graph.model.precision); }
  void copy(void* to, const void* from, size_t bytes) { stream_->copy(to, from, bytes); }

  std::unique_ptr<Runner> with_exchange(std::shared_ptr<Exchange> exchange) const {
    StepOptions options = options_;
    options.exchange = std::move(exchange);
    auto runner = std::make_unique<Runner>(module_, device_, options);
    runner->set_profiling(is_profiling_);
    runner->times = times;
    return runner;
  }

  void set_profiling(bool on) { executor_.set_profiling(is_profiling_ = on); }

  const std::shared_ptr<Exchange>& exchange() const { return options_.exchange; }
  bool shares_with_writers() const { return variables_.shares_with_writers(); }

  StepGraph graph;
  int64_t steps = 0;
  Ints samples;  ///< of each total
  int64_t carried_rows = 0;
  std::vector<TimedKernel> times;

 private:
  const Value& output(int position) const { return graph.model.graph.outputs[position]; }

  void execute() {
    const VariableBinding::Lease lease(variables_);
    try {
      executor_.run(sizes_);
    } catch (const std::bad_alloc&) {
      fail_with_advice("out of memory");
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::device || std::strstr(error.what(), "out of memory") == nullptr) throw;
      fail_with_advice(error.what());
    }
  }

  [[noreturn]] void fail_with_advice(std::string_view problem) {
    const Dim& counted = graph.criteria[0].samples;
    std::vector<std::string> symbols;
    counted.collect_symbols(symbols);
    if (symbols.empty() || !sizes_.has(symbols[0]) || counted.evaluate(sizes_) == 0) fail_device("{}", problem);
    fail_device("{}: {}{}", problem, advise_on_memory(*program_, sizes_, counted.evaluate(sizes_), *stream_),
                options_.rule && !options_.recomputes ? ", and the option 'recompute' makes room for more" : "");
  }

  void fill(int position, const void* source, size_t bytes) {
    memory_[position].reserve(bytes, Place::device, *stream_);
    addresses_[position] = memory_[position].data();
    stream_->copy(memory_[position].data(), source, bytes);
  }

  Tensor download(const Type& type, const void* address) {
    Sizes sizes = sizes_;
    sizes.set(kCarriedRows, carried_rows);
    Tensor tensor(type.dtype, evaluate(type.shape, sizes));
    stream_->copy(tensor.data(), address, tensor.bytes());
    stream_->synchronize();
    return tensor;
  }

  std::string find_not_finite() {
    const VariableBinding::Lease lease(variables_);
    return first_not_finite(graph, addresses_, sizes_, device_, *stream_);
  }

  void note_times() {
    if (!is_profiling_) return;
    for (StepTime& time : executor_.profile()) {
      const double start = times.empty() ? 0 : times.back().start + times.back().seconds;
      times.push_back({std::move(time.label), std::move(time.operation), start, time.seconds});
    }
    executor_.clear_profile();
  }

  TrainingModule module_;
  const Device& device_;
  StepOptions options_;
  std::unique_ptr<Stream> stream_;
  Report report_;
  std::unique_ptr<Program> program_;
  Executor executor_;
  StepInputs inputs_;
  VariableBinding variables_;
  std::vector<const void*> addresses_;  // of each input
  std::vector<Arena> memory_;           // of each input that is carried state
  std::map<int, Tensor> downloads_;     // of watched outputs, by position
  Sizes sizes_;
  bool is_pending_ = false;
  bool is_profiling_ = false;
};

TrainStep::TrainStep(TrainingModule module, const Device& device, const StepOptions& options)
    : runner_(std::make_unique<Runner>(std::move(module), device, options)) {}

TrainStep::~TrainStep() = default;

const std::vector<Port>& TrainStep::inputs() const { return runner_->graph.model.inputs; }

const Module& TrainStep::module() const { return runner_->graph.model; }

std::vector<int> TrainStep::learnables() const {
  std::vector<int> sources;
  for (const auto& [variable, learnable] : runner_->graph.learnables)
    sources.push_back(module().variables[variable].source);
  return sources;
}

bool TrainStep::shares_with_writers() const { return runner_->shares_with_writers(); }

int64_t TrainStep::finish() {
  runner_->finish();
  return runner_->steps;
}

void TrainStep::run(const StepData& data, const StepSettings& settings) { runner_->run(data, settings); }

TensorView TrainStep::watched(size_t index) { return runner_->view(runner_->graph.model.outputs.at(index)); }

TensorView TrainStep::watched_gradient(size_t index) {
  return runner_->view(runner_->graph.watched_gradients.at(index));
}

std::vector<Total> TrainStep::totals() {
  runner_->finish();
  std::vector<Total> totals;
  for (const int64_t samples : runner_->samples)
    totals.push_back({runner_->find(total_name(totals.size()))->read().at(0), samples});
  return totals;
}

void TrainStep::reset_totals() {
  runner_->finish();
  std::ranges::fill(runner_->samples, 0);
  for (const Module::Variable& variable : module().variables) {
    if (variable.kind == Kind::total) variable.reset();
  }
}

void TrainStep::set_totals(const std::vector<Total>& totals) {
  runner_->finish();
  for (size_t i = 0; i < totals.size(); ++i) {
    runner_->samples.at(i) = totals[i].samples;
    runner_->find(total_name(i))->write(Tensor::filled(DType::f64, {}, totals[i].sum));
  }
}

std::vector<Total> TrainStep::latest() { return runner_->latest(); }

int64_t TrainStep::latest_samples(size_t criterion) const { return runner_->latest_samples(criterion); }

Tensor TrainStep::flat(Parameters which) {
  Tensor elements(runner_->flat_type(), {runner_->for_each_flat(which, [](std::byte*, size_t, size_t) {})});
  runner_->for_each_flat(which, [&](std::byte* kept, size_t offset, size_t bytes) {
    runner_->copy(elements.data<std::byte>() + offset, kept, bytes);
  });
  return elements;
}

void TrainStep::set_flat(Parameters which, const Tensor& elements) {
  runner_->for_each_flat(which, [&](std::byte* kept, size_t offset, size_t bytes) {
    runner_->copy(kept, elements.data<std::byte>() + offset, bytes);
  });
}

void TrainStep::reset_learner() {
  runner_->finish();
  for (const Module::Variable& variable : module().variables) {
    if (variable.kind == Kind::state && !variable.storage->extents().empty()) variable.reset();
  }
}

void TrainStep::set_exchange(std::shared_ptr<Exchange> exchange) {
  runner_->finish();
  runner_ = runner_->with_exchange(std::move(exchange));
}

const std::shared_ptr<Exchange>& TrainStep::exchange() const { return runner_->exchange(); }

TrainStep::State TrainStep::state(const std::function<bool(std::string_view)>& wanted) {
  runner_->finish();
  State state;
  for (const Module::Variable& variable : module().variables) {
    if (variable.kind != Kind::parameter && (!wanted || wanted(variable.name)))
      state[variable.name] = variable.storage->read();
  }
  state["steps"] = Tensor::of({runner_->steps});
  state["total/samples"] = Tensor::of(runner_->samples);
  const std::vector<CarriedState>& carried = runner_->graph.model.carried;
  for (size_t i = 0; i < carried.size(); ++i) state[carried_name(i)] = runner_->read_input(carried[i].input);
  std::erase_if(state, [&](const auto& entry) { return wanted && !wanted(entry.first); });
  return state;
}

void TrainStep::restore(const State& state) {
  runner_->finish();
  runner_->steps = 0;
  std::ranges::fill(runner_->samples, 0);
  for (const Module::Variable& variable : module().variables) {
    if (variable.kind != Kind::parameter && !state.contains(variable.name)) variable.reset();
  }
  update(state);
}

void TrainStep::update(const State& state) {
  runner_->finish();
  const auto take = [&](const std::string& name, const Tensor& initial) {
    return state.contains(name) ? fitted(state.at(name), initial.dtype(), initial.extents(), name) : initial;
  };
  runner_->steps = take("steps", Tensor::of({runner_->steps})).to_ints()[0];
  runner_->samples = take("total/samples", Tensor::of(runner_->samples)).to_ints();
  for (const Module::Variable& variable : module().variables) {
    if (variable.kind == Kind::parameter || !state.contains(variable.name)) continue;
    DeviceVariable& storage = *variable.storage;
    storage.write(fitted(state.at(variable.name), storage.dtype(), storage.extents(), variable.name));
  }

  const auto first = state.find(carried_name(0));
  runner_->carried_rows = first == state.end() || first->second.extents().empty() ? 0 : first->second.extents()[0];
  Sizes sizes;
  sizes.set(kCarriedRows, runner_->carried_rows);
  const std::vector<CarriedState>& carried = runner_->graph.model.carried;
  for (size_t i = 0; i < carried.size(); ++i) {
    const Type& type = runner_->input_type(carried[i].input);
    runner_->write_input(carried[i].input,
                         take(carried_name(i), Tensor::filled(type.dtype, evaluate(type.shape, sizes), 0)));
  }
}

TrainStep::LossScale TrainStep::loss_scale() {
  runner_->finish();
  DeviceVariable* scale = runner_->find(kLossScale);
  if (scale == nullptr) return {};
  return {scale->read().at(0), static_cast<int64_t>(runner_->find(kSkippedSteps)->read().at(0))};
}

void TrainStep::set_profiling(bool on) {
  runner_->finish();
  runner_->set_profiling(on);
}

std::vector<TimedKernel> TrainStep::take_profile() {
  runner_->finish();
  return std::exchange(runner_->times, {});
}

}  // namespace cntk
