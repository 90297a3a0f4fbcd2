#include "exec/executor.h"

#include <chrono>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "exec/batch_tiling.h"
#include "exec/control_runner.h"
#include "exec/plain_launch.h"
#include "exec/step_loop.h"
#include "exec/stream_assignment.h"
#include "ops/measuring.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

using Kind = Program::Step::Kind;

size_t bytes_of(const Type& type, const Sizes& sizes) {
  return element_count(evaluate(type.shape, sizes)) * size_of(type.dtype);
}

template <class Work>
void naming_node(const Program::Step& step, const Work& work) {
  try {
    work();
  } catch (Error& error) {
    error.add_context("node " + step.node->label());
    throw;
  }
}

}  // namespace

struct Executor::Binding {
  struct BoundStep {
    std::shared_ptr<const Launch> launch;
    std::shared_ptr<const Launch> last_launch;  ///< if the last slice of its tiling is smaller
    std::vector<size_t> sample_bytes;           ///< in a batch tiling, how far each slot advances for a sample
    size_t scratch_offset = 0;
  };

  std::vector<BoundStep> steps;
  std::vector<BatchTiling> tilings;
  std::vector<std::pair<int, size_t>> slot_offsets;
  std::array<size_t, 2> bytes{};  // for each place
  std::function<void()> replay;
  uint64_t layout_version = 0;  // of the last run
};

struct Executor::SegmentState {
  explicit SegmentState(size_t bindings_kept) : bindings(bindings_kept) {}
  SegmentState(SegmentState&&) = default;

  /// A step's latest launch, and the values that its symbols had.
  struct Recent {
    std::vector<size_t> symbols;  ///< as positions among the segment's
    Ints values;
    std::shared_ptr<const Launch> launch;
  };

  LruCache<Ints, Binding> bindings;
  std::vector<Recent> recent;
  std::array<Arena, 2> arenas;
  std::map<const Program*, std::unique_ptr<Executor>> bodies;
  std::map<const Program::Step*, ControlRunner> controls;
  std::vector<StepTime> times;
};

Executor::Executor(const Program& program, Stream& stream, size_t bindings_kept) : program_(program), stream_(stream) {
  segments_.reserve(program.segments.size());
  while (segments_.size() < program.segments.size()) segments_.emplace_back(bindings_kept);
  for (const Program::Slot& slot : program.slots) addresses_.push_back(slot.constant.get());
}

Executor::~Executor() = default;

void Executor::set_input(size_t position, const void* address) {
  void*& known = addresses_[program_.inputs[position]];
  if (known != address) ++layout_version_;
  known = const_cast<void*>(address);  // Steps only read their inputs.
}

void Executor::set_output(size_t position, std::span<std::byte> memory) {
  if (offers_.empty() && memory.empty()) return;
  offers_.resize(program_.outputs.size());
  const std::span<std::byte> known = std::exchange(offers_[position], memory);
  if (known.data() != memory.data() || known.size() != memory.size()) ++layout_version_;
}

void* Executor::offered_for(int slot, const Sizes& sizes) const {
  for (size_t i = 0; i < offers_.size(); ++i) {
    if (program_.outputs[i] == slot && bytes_of(program_.slots[slot].type, sizes) <= offers_[i].size())
      return offers_[i].data();
  }
  return nullptr;
}

Launch Executor::bind_step(const Program::Step& step, SegmentState& state, const Sizes& sizes) {
  if (step.kind == Kind::transfer) {
    const size_t bytes = bytes_of(program_.slots[step.slots[0]].type, sizes);
    return {[this, bytes](const Buffers& buffers) { stream_.copy(buffers.out(), buffers.in(0), bytes); }};
  }
  const Call call(*step.node, sizes);
  if (step.kind == Kind::view) {
    step.node->operation().maps(call);  // Checks that the sizes agree.
    return {};
  }
  if (step.kind == Kind::control)
    return {[&runner = state.controls.at(&step)](const Buffers& buffers) { runner.deliver(buffers); }};
  if (step.kind == Kind::host) return plain_launch(call, nullptr);
  if (std::ranges::all_of(call.out, [](const Extents& extents) { return element_count(extents) == 0; })) return {};
  if (step.kind == Kind::kernel) return step.kernel->bind(call, stream_);
  std::unique_ptr<Executor>& body = state.bodies[step.body.get()];
  if (!body) body = std::make_unique<Executor>(*step.body, stream_);
  return step_loop_launch(call, *body, stream_);
}

/// Prepares the launches of a segment, and lays out its memory.
class Executor::Binder {
 public:
  Binder(Executor& executor, size_t segment, const Sizes& sizes)
      : executor_(executor),
        program_(executor.program_),
        segment_(program_.segments[segment]),
        state_(executor.segments_[segment]),
        sizes_(sizes),
        offsets_(program_.slots.size()) {}

  Binding bind() && {
    state_.recent.resize(segment_.steps.size());
    binding_.steps.reserve(segment_.steps.size());
    binding_.tilings = find_batch_tilings(segment_, sizes_, executor_.stream_.slice_bytes());
    for (const BatchTiling& tiling : binding_.tilings) {
      add_whole_steps(tiling.begin);
      add(tiling);
    }
    add_whole_steps(segment_.steps.size());
    binding_.bytes = {planners_[0].peak(), planners_[1].peak()};
    return std::move(binding_);
  }

 private:
  static std::span<const int> results_of(const Program::Step& step) {
    return std::span(step.slots).subspan(step.input_count);
  }

  std::shared_ptr<const Launch> launch_of(const Program::Step& step, const Sizes& sizes) {
    std::shared_ptr<const Launch> launch;
    naming_node(step, [&] { launch = std::make_shared<const Launch>(executor_.bind_step(step, state_, sizes)); });
    return launch;
  }

  /// Most steps depend on only some of the sizes: in a decoder, few on the length of the past.
  std::shared_ptr<const Launch> recent_or_new_launch(size_t position) {
    const Program::Step& step = segment_.steps[position];
    // The symbols in a body are not listed.
    if (step.body || step.node->attributes().has("body")) return launch_of(step, sizes_);
    SegmentState::Recent& recent = state_.recent[position];
    if (!recent.launch) {
      std::vector<std::string> symbols;
      collect_symbols(*step.node, symbols);
      recent.symbols.clear();
      for (const std::string& symbol : symbols)
        recent.symbols.push_back(std::ranges::find(segment_.symbols, symbol) - segment_.symbols.begin());
    }
    const auto values = std::views::transform(recent.symbols, [&](size_t i) { return executor_.key_[i]; });
    if (!recent.launch || !std::ranges::equal(values, recent.values)) {
      recent.launch = launch_of(step, sizes_);
      recent.values.assign(values.begin(), values.end());
    }
    return recent.launch;
  }

  ArenaPlanner& planner_of(int slot) { return planners_[static_cast<size_t>(program_.slots[slot].place)]; }

  void acquire(int slot, const Sizes& sizes) {
    if (std::ranges::binary_search(program_.inputs, slot)) return;  // It is updated in place.
    offsets_[slot] = planner_of(slot).acquire(bytes_of(program_.slots[slot].type, sizes));
    binding_.slot_offsets.emplace_back(slot, offsets_[slot]);
  }

  void release(ArenaPlanner& planner, size_t offset) const {
    segment_.is_multi_stream ? planner.release_later(offset) : planner.release(offset);
  }
  void release(int slot) { release(planner_of(slot), offsets_[slot]); }

  void find_scratch(Binding::BoundStep& bound) {
    const size_t bytes =
        std::max(bound.launch->scratch_bytes, bound.last_launch ? bound.last_launch->scratch_bytes : 0);
    if (bytes == 0) return;
    ArenaPlanner& device = planners_[static_cast<size_t>(Place::device)];
    bound.scratch_offset = device.acquire(bytes);
    release(device, bound.scratch_offset);
  }

  void add_whole_steps(size_t end) {
    while (binding_.steps.size() < end) {
      const Program::Step& step = segment_.steps[binding_.steps.size()];
      binding_.steps.push_back({recent_or_new_launch(binding_.steps.size())});
      for (const int slot : results_of(step)) acquire(slot, sizes_);
      find_scratch(binding_.steps.back());
      for (const int slot : step.released) release(slot);
    }
  }

  /// What enters or leaves a tiling is whole, and has its room throughout.
  void add(const BatchTiling& tiling) {
    const auto steps = std::span(segment_.steps).subspan(tiling.begin, tiling.end - tiling.begin);
    std::set<int> leaving;
    std::set<int> inner;
    std::vector<int> used_up;
    for (const Program::Step& step : steps) {
      leaving.insert(results_of(step).begin(), results_of(step).end());
      for (const int slot : step.released) {
        if (!inner.insert(leaving.extract(slot)).inserted) used_up.push_back(slot);
      }
    }
    for (const int slot : leaving) acquire(slot, sizes_);
    const Sizes sizes = tiling.sizes_for(tiling.slice, sizes_);
    for (const Program::Step& step : steps) {
      Binding::BoundStep bound{.launch = launch_of(step, sizes), .sample_bytes = sample_bytes_of(step, sizes_)};
      if (tiling.last_slice() != tiling.slice)
        bound.last_launch = launch_of(step, tiling.sizes_for(tiling.last_slice(), sizes_));
      for (size_t i = 0; i < step.slots.size(); ++i) {
        if (!inner.contains(step.slots[i])) continue;
        bound.sample_bytes[i] = 0;
        if (i >= step.input_count) acquire(step.slots[i], sizes);
      }
      find_scratch(binding_.steps.emplace_back(std::move(bound)));
      for (const int slot : step.released) {
        if (inner.contains(slot)) release(slot);
      }
    }
    for (const int slot : used_up) release(slot);
  }

  Executor& executor_;
  const Program& program_;
  const Program::Segment& segment_;
  SegmentState& state_;
  const Sizes& sizes_;
  Binding binding_;
  std::array<ArenaPlanner, 2> planners_;
  std::vector<size_t> offsets_;  // of each slot
};

Buffers Executor::buffers_of(const Program::Step& step) {
  pointers_.clear();
  for (const int slot : step.slots) pointers_.push_back(addresses_[slot]);
  return {pointers_.data(), step.input_count};
}

template <class Work>
void Executor::timed(size_t segment, size_t position, int64_t calls, const Work& work) {
  const std::vector<Program::Step>& steps = program_.segments[segment].steps;
  if (!profiling_ || checked_sizes_ != nullptr) return naming_node(steps[position], work);
  const auto start = std::chrono::steady_clock::now();
  naming_node(steps[position], work);
  stream_.synchronize();
  std::vector<StepTime>& times = segments_[segment].times;
  times.resize(steps.size());
  times[position].seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  times[position].calls += calls;
}

void Executor::run_step(size_t segment, const Binding& binding, size_t position, int64_t first_sample, bool is_last) {
  const Binding::BoundStep& bound = binding.steps[position];
  const Launch& launch = is_last && bound.last_launch ? *bound.last_launch : *bound.launch;
  if (!launch.run) return;
  if (stream_.cancelled) throw Cancelled();
  const Program::Step& step = program_.segments[segment].steps[position];
  Buffers buffers = buffers_of(step);
  for (size_t i = 0; i < bound.sample_bytes.size(); ++i)
    pointers_[i] = static_cast<std::byte*>(pointers_[i]) + first_sample * bound.sample_bytes[i];
  buffers.scratch = segments_[segment].arenas[static_cast<size_t>(Place::device)].data() + bound.scratch_offset;
  timed(segment, position, first_sample == 0 ? 1 : 0, [&] { launch.run(buffers); });
  if (checked_sizes_ != nullptr && bound.sample_bytes.empty()) check_finite(step);
}

void Executor::run_steps(size_t segment, const Binding& binding, size_t begin, size_t end) {
  auto tiling = std::ranges::lower_bound(binding.tilings, begin, {}, &BatchTiling::begin);
  for (size_t position = begin; position < end;) {
    if (tiling == binding.tilings.end() || position < tiling->begin) {
      run_step(segment, binding, position++);
      continue;
    }
    for (int64_t first = 0; first < tiling->samples; first += tiling->slice) {
      for (position = tiling->begin; position < tiling->end; ++position)
        run_step(segment, binding, position, first, first + tiling->slice >= tiling->samples);
    }
    ++tiling;
  }
}

void Executor::measure(size_t segment, size_t position, Sizes& sizes) {
  const Program::Step& step = program_.segments[segment].steps[position];
  const Node& node = *step.node;
  if (step.kind == Kind::control) {
    segments_[segment].controls.try_emplace(&step, step, stream_).first->second.run(buffers_of(step), sizes);
  } else {
    sizes.set(node.attributes().text("measured"), node.operation().measure(node, sizes, buffers_of(step)));
  }
}

std::vector<Task> Executor::tasks_of(size_t segment, const Binding& binding, const Sizes& sizes) {
  const Program::Segment& plan = program_.segments[segment];
  const auto task_for = [&](size_t begin, size_t end) {
    return Task{[=, this, &binding] { run_steps(segment, binding, begin, end); }};
  };
  if (!plan.is_multi_stream || !binding.tilings.empty()) return {task_for(plan.host_steps, plan.steps.size())};

  const std::byte* arena = segments_[segment].arenas[static_cast<size_t>(Place::device)].data();
  std::vector<Task> tasks;
  std::vector<Footprint> footprints;
  for (size_t position = plan.host_steps; position < plan.steps.size(); ++position) {
    const Program::Step& step = plan.steps[position];
    const Binding::BoundStep& bound = binding.steps[position];
    if (!bound.launch->run) continue;
    tasks.push_back(task_for(position, position + 1));
    Footprint& touched = footprints.emplace_back(step.stream);
    touched.written.emplace_back(arena + bound.scratch_offset, bound.launch->scratch_bytes);
    for (size_t i = 0; i < step.slots.size(); ++i) {
      const int slot = step.slots[i];
      (i < step.input_count ? touched.read : touched.written)
          .emplace_back(static_cast<const std::byte*>(addresses_[slot]), bytes_of(program_.slots[slot].type, sizes));
    }
  }
  std::vector<std::vector<size_t>> waits = find_waits(footprints);
  for (size_t i = 0; i < tasks.size(); ++i) tasks[i].after = std::move(waits[i]);
  return tasks;
}

void Executor::run_segment(size_t segment, Sizes& sizes) {
  const Program::Segment& plan = program_.segments[segment];
  SegmentState& state = segments_[segment];
  if (stream_.cancelled) throw Cancelled();
  if (plan.host_steps > 0 || !plan.measuring.empty()) stream_.synchronize();
  for (const size_t position : plan.measuring) timed(segment, position, 0, [&] { measure(segment, position, sizes); });

  key_.clear();
  for (const std::string& symbol : plan.symbols) key_.push_back(sizes.get(symbol));
  Binding& binding = state.bindings.get(key_, [&] {
    ++preparations_;
    return Binder(*this, segment, sizes).bind();
  });
  for (const Place place : {Place::host, Place::device}) {
    const auto index = static_cast<size_t>(place);
    if (state.arenas[index].reserve(binding.bytes[index], place, stream_)) ++layout_version_;
  }
  const bool feeds_later_segments = segment + 1 < segments_.size();
  for (const auto& [slot, offset] : binding.slot_offsets) {
    void* address = offered_for(slot, sizes);
    if (address == nullptr) address = state.arenas[static_cast<size_t>(program_.slots[slot].place)].data() + offset;
    if (std::exchange(addresses_[slot], address) != address && feeds_later_segments) ++layout_version_;
  }

  run_steps(segment, binding, 0, plan.host_steps);
  const bool is_watched = profiling_ || checked_sizes_ != nullptr;
  // Recording costs more than a run, so it waits until the same sizes come a second time.
  if (std::exchange(binding.layout_version, layout_version_) != layout_version_) {
    binding.replay = nullptr;
  } else if (!binding.replay && plan.replayable && replays_ && plan.host_steps < plan.steps.size() &&
             stream_.can_record() && !is_watched) {
    binding.replay = stream_.record(tasks_of(segment, binding, sizes));
  }
  if (binding.replay && !is_watched) {
    binding.replay();
  } else {
    run_steps(segment, binding, plan.host_steps, plan.steps.size());
  }
}

void Executor::run(Sizes& sizes) {
  for (size_t segment = 0; segment < segments_.size(); ++segment) run_segment(segment, sizes);
}

void Executor::check_finite(const Program::Step& step) {
  for (const int slot : std::span(step.slots).subspan(step.input_count)) {
    const Type& type = program_.slots[slot].type;
    if (type.dtype != DType::f16) continue;
    const Tensor values(type.dtype, evaluate(type.shape, *checked_sizes_));
    stream_.copy(values.data(), addresses_[slot], values.bytes());
    stream_.synchronize();
    if (!std::ranges::all_of(values.to_doubles(), [](double value) { return std::isfinite(value); })) {
      fail("node {}: a result is out of range for fp16; use bf16 or fp32", step.node->label());
    }
  }
}

void Executor::find_overflow(Sizes& sizes) {
  checked_sizes_ = &sizes;
  const std::shared_ptr<void> stop_checking(nullptr, [this](void*) { checked_sizes_ = nullptr; });
  run(sizes);
  stream_.synchronize();
}

std::vector<StepTime> Executor::profile() const {
  std::vector<StepTime> times;
  for (size_t segment = 0; segment < segments_.size(); ++segment) {
    for (size_t i = 0; i < segments_[segment].times.size(); ++i) {
      StepTime time = segments_[segment].times[i];
      if (time.calls == 0) continue;
      const Program::Step& step = program_.segments[segment].steps[i];
      time.label = step.node->label();
      time.operation = step.kind == Kind::transfer ? "transfer" : step.node->operation().name;
      if (step.kind == Kind::host) time.operation += " (host)";
      times.push_back(std::move(time));
    }
  }
  return times;
}

void Executor::clear_profile() {
  for (SegmentState& state : segments_) state.times.clear();
}

size_t Executor::arena_bytes() const {
  size_t bytes = 0;
  for (const SegmentState& state : segments_) {
    for (const Arena& arena : state.arenas) bytes += arena.capacity();
    for (const auto& [program, body] : state.bodies) bytes += body->arena_bytes();
    for (const auto& [step, control] : state.controls) bytes += control.arena_bytes();
  }
  return bytes;
}

}  // namespace cntk
