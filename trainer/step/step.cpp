#include "step/step.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "base/thread_pool.h"
#include "step/arrangement.h"
#include "step/diagnosis.h"
#include "step/in_place.h"
#include "step/step_inputs.h"
#include "step/subnormals.h"

namespace cntk {
namespace {

using Kind = Resident::Kind;

/// Packed minibatches come in a few hundred sizes.
constexpr size_t kSizesKept = 512;

std::string carried_name(size_t index) { return format("carried/{}", index); }

int threads_of(const StepOptions& options) {
  return options.threads == 0 ? available_cores() : std::min(options.threads, available_cores());
}

bool holds_finite_numbers(const Tensor& tensor) {
  const auto is_finite = [](auto number) { return std::isfinite(number); };
  return tensor.dtype() == DType::f32 ? std::ranges::all_of(std::span(tensor.data<float>(), tensor.size()), is_finite)
                                      : std::ranges::all_of(tensor.to_doubles(), is_finite);
}

Tensor fitted(const Tensor& given, const Tensor& like, const std::string& name) {
  if (given.extents() != like.extents())
    fail("{} should have the shape {}, not {}", quote(name), to_string(like.extents()), to_string(given.extents()));
  return given.converted(like.dtype());
}

}  // namespace

class TrainStep::Runner {
 public:
  Runner(const Network& network, const Device& device, const StepOptions& options)
      : graph(build_step_graph(network, options,
                               device.multiplies_in(is_half(options.precision) ? options.precision : DType::f16))),
        samples(graph.samples.size()),
        device_(device),
        options_(options),
        program_(compile_in_place(graph, device, options.exchange.get())),
        stream_(device.open_stream(threads_of(options))),
        executor_(*program_, *stream_, kSizesKept),
        inputs_(graph, device, *stream_, threads_of(options)),
        addresses_(graph.model.graph.inputs.size()),
        memory_(addresses_.size()) {
    for (const Resident& resident : graph.residents) write(resident, resident.initial);
    verdict_.reserve((1 + samples.size()) * sizeof(double), Place::host, *stream_);
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    try {
      stream_->synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody wants the last step's results
    }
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
    executor_.run(sizes_);
    stream_->copy(verdict_.data(), executor_.output(graph.is_finite), size_of(output(graph.is_finite).dtype()));
    if (graph.shared_samples >= 0)
      stream_->copy(shared_samples(), executor_.output(graph.shared_samples), samples.size() * sizeof(double));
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
    double is_finite = 0;
    convert(verdict_.data(), output(graph.is_finite).dtype(), 1, &is_finite, DType::f64, 1, 1);
    if (is_finite == 0) {
      std::string origin = first_not_finite(graph, addresses_, sizes_, device_, *stream_);
      if (options_.exchange) origin = options_.exchange->first_of(origin);
      throw NotFinite("the criterion is not finite; the first value that is not is that of " +
                          (origin.empty() ? "the sum of the criterion" : origin),
                      steps);
    }
    ++steps;
    for (size_t i = 0; i < samples.size(); ++i) samples[i] = graph.samples[i] == 0 ? 1 : samples[i] + latest_samples(i);
    for (const CarriedState& state : graph.model.carried) {
      const Value& last = output(state.output);
      carried_rows = sizes_.get(kBatch);
      fill(state.input, executor_.output(state.output),
           element_count(evaluate(last.shape(), sizes_)) * size_of(last.dtype()));
    }
  }

  int64_t latest_samples(size_t criterion) const {
    return graph.shared_samples < 0 ? graph.samples.at(criterion).evaluate(sizes_)
                                    : static_cast<int64_t>(shared_samples()[criterion]);
  }

  const Resident& resident_of(int node) const {
    const auto found = std::ranges::find(graph.residents, node, &Resident::node);
    if (found == graph.residents.end()) throw std::logic_error("the step does not keep this parameter");
    return *found;
  }

  Tensor read_input(int position) { return download(input_type(position), addresses_[position]); }
  Tensor read(const Resident& resident) { return as_in_model(resident, read_input(resident.input)); }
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
  void write(const Resident& resident, const Tensor& tensor) {
    write_input(resident.input, as_kept(resident, fitted(tensor, resident.initial, resident.name)));
  }

  const Type& input_type(int position) const { return graph.model.graph.inputs[position].type(); }

  /// 0 if there is no such resident.
  double read_number(std::string_view name) {
    const auto found = std::ranges::find(graph.residents, name, &Resident::name);
    return found == graph.residents.end() ? 0 : read(*found).at(0);
  }

  /// Calls move(the parameter's memory, its place in the flat tensor, bytes), and returns the count of elements.
  int64_t for_each_flat(Parameters which, const std::function<void(std::byte*, size_t, size_t)>& move) {
    finish();
    const DType type = flat_type();
    size_t offset = 0;
    for (const Resident& resident : graph.residents) {
      const bool is_learned = std::ranges::count(graph.learnables, resident.node) != 0;
      if (resident.kind != Kind::parameter || resident.output < 0 || is_learned != (which == Parameters::learned))
        continue;
      if (resident.initial.dtype() != type) refuse("parallel training needs all parameters in one precision");
      move(memory_[resident.input].data(), offset, resident.initial.bytes());
      offset += resident.initial.bytes();
    }
    stream_->synchronize();
    return static_cast<int64_t>(offset / size_of(type));
  }
  DType flat_type() const { return computed_as(graph.model.precision); }
  void copy(void* to, const void* from, size_t bytes) { stream_->copy(to, from, bytes); }

  std::unique_ptr<Runner> with_exchange(const Network& network, std::shared_ptr<Exchange> exchange) const {
    StepOptions options = options_;
    options.exchange = std::move(exchange);
    auto runner = std::make_unique<Runner>(network, device_, options);
    runner->set_profiling(is_profiling_);
    runner->times = times;
    return runner;
  }

  void set_profiling(bool on) { executor_.set_profiling(is_profiling_ = on); }

  const StepGraph graph;
  int64_t steps = 0;
  Ints samples;  ///< of each total
  int64_t carried_rows = 0;
  std::vector<TimedKernel> times;

 private:
  const Value& output(int position) const { return graph.model.graph.outputs[position]; }

  double* shared_samples() const { return reinterpret_cast<double*>(verdict_.data()) + 1; }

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

  void note_times() {
    if (!is_profiling_) return;
    for (StepTime& time : executor_.profile()) {
      const double start = times.empty() ? 0 : times.back().start + times.back().seconds;
      times.push_back({std::move(time.label), std::move(time.operation), start, time.seconds});
    }
    executor_.clear_profile();
  }

  const Device& device_;
  StepOptions options_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Stream> stream_;
  Executor executor_;
  StepInputs inputs_;
  std::vector<const void*> addresses_;  // of each input
  std::vector<Arena> memory_;           // of each input that stays on the device
  std::map<int, Tensor> downloads_;     // of watched outputs, by position
  Arena verdict_;
  Sizes sizes_;
  bool is_pending_ = false;
  bool is_profiling_ = false;
};

TrainStep::TrainStep(const Network& network, const Device& device, const StepOptions& options)
    : runner_(std::make_unique<Runner>(network, device, options)) {}

TrainStep::~TrainStep() = default;

const std::vector<Port>& TrainStep::inputs() const { return runner_->graph.model.inputs; }

const std::vector<int>& TrainStep::learnables() const { return runner_->graph.learnables; }

void TrainStep::run(const StepData& data, const StepSettings& settings) { runner_->run(data, settings); }

TensorView TrainStep::watched(size_t index) { return runner_->view(runner_->graph.model.outputs.at(index)); }

TensorView TrainStep::watched_gradient(size_t index) {
  return runner_->view(runner_->graph.watched_gradients.at(index));
}

std::vector<Total> TrainStep::totals() {
  runner_->finish();
  std::vector<Total> totals;
  for (const int64_t samples : runner_->samples)
    totals.push_back({runner_->read_number(total_name(totals.size())), samples});
  return totals;
}

void TrainStep::reset_totals() {
  runner_->finish();
  std::ranges::fill(runner_->samples, 0);
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind == Kind::total) runner_->write(resident, resident.initial);
  }
}

void TrainStep::set_totals(const std::vector<Total>& totals) {
  runner_->finish();
  for (size_t i = 0; i < totals.size(); ++i) {
    runner_->samples.at(i) = totals[i].samples;
    runner_->write(*std::ranges::find(runner_->graph.residents, total_name(i), &Resident::name),
                   Tensor::filled(DType::f64, {}, totals[i].sum));
  }
}

std::vector<Total> TrainStep::latest() {
  runner_->finish();
  std::vector<Total> added;
  for (const int sum : runner_->graph.sums)
    added.push_back({runner_->read_output(sum).at(0), latest_samples(added.size())});
  return added;
}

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
  for (const Resident& resident : runner_->graph.residents) {
    // Each begins with one number throughout, so the order of its elements does not matter.
    if (resident.kind == Kind::state && !resident.initial.extents().empty())
      runner_->write_input(resident.input, resident.initial);
  }
}

void TrainStep::set_exchange(const Network& network, std::shared_ptr<Exchange> exchange) {
  runner_->finish();
  runner_ = runner_->with_exchange(network, std::move(exchange));
}

void TrainStep::store_parameters(Network& network) {
  runner_->finish();
  std::map<int, Tensor> values;
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind != Kind::parameter || resident.output < 0) continue;
    const Tensor& value = values[resident.node] = runner_->read(resident);
    if (!holds_finite_numbers(value) && holds_finite_numbers(resident.initial)) {
      throw NotFinite(
          format("an update has left the parameter {} not finite", quote(network.nodes[resident.node].shown_name())),
          runner_->steps - 1);
    }
  }
  for (const auto& [node, value] : values) network.nodes[node].attributes.set("value", value);
}

void TrainStep::load_parameters(const Network& network) {
  runner_->finish();
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind == Kind::parameter)
      runner_->write(resident, network.nodes.at(resident.node).attributes.tensor("value"));
  }
}

std::map<int, bool> TrainStep::kept_parameters() const {
  std::map<int, bool> kept;
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind == Kind::parameter) kept[resident.node] = resident.output >= 0;
  }
  return kept;
}

Tensor TrainStep::parameter(int node) {
  runner_->finish();
  return runner_->read(runner_->resident_of(node));
}

void TrainStep::set_parameter(int node, const Tensor& value) {
  runner_->finish();
  runner_->write(runner_->resident_of(node), value);
}

TrainStep::State TrainStep::state(std::string_view prefix) {
  runner_->finish();
  State part;
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind != Kind::parameter && resident.name.starts_with(prefix))
      part[resident.name.substr(prefix.size())] = runner_->read(resident);
  }
  return part;
}

void TrainStep::restore(std::string_view prefix, const State& part) {
  runner_->finish();
  for (const Resident& resident : runner_->graph.residents) {
    if (resident.kind == Kind::parameter || !resident.name.starts_with(prefix)) continue;
    const auto given = part.find(resident.name.substr(prefix.size()));
    runner_->write(resident, given == part.end() ? resident.initial : given->second);
  }
}

TrainStep::State TrainStep::state() {
  State state = this->state("");
  state["steps"] = Tensor::of({runner_->steps});
  state["total/samples"] = Tensor::of(runner_->samples);
  const std::vector<CarriedState>& carried = runner_->graph.model.carried;
  for (size_t i = 0; i < carried.size(); ++i) state[carried_name(i)] = runner_->read_input(carried[i].input);
  return state;
}

void TrainStep::restore(const State& state) {
  runner_->finish();
  const auto take = [&](const std::string& name, const Tensor& initial) {
    return state.contains(name) ? fitted(state.at(name), initial, name) : initial;
  };
  runner_->steps = take("steps", Tensor::of({0})).to_ints()[0];
  runner_->samples = take("total/samples", Tensor::of(Ints(runner_->samples.size()))).to_ints();
  restore("", state);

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
  const double scale = runner_->read_number(kLossScale);
  if (scale == 0) return {};
  return {scale, static_cast<int64_t>(runner_->read_number(kSkippedSteps))};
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
