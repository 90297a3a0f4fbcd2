#include "exec/executor.h"

#include <chrono>
#include <cmath>
#include <map>

#include "base/error.h"
#include "exec/control_runner.h"
#include "exec/plain_launch.h"
#include "exec/step_loop.h"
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
  std::vector<Launch> launches;
  std::vector<size_t> scratch_offsets;
  std::vector<std::pair<int, size_t>> slot_offsets;
  std::array<size_t, 2> bytes{};  // for each place
  std::function<void()> replay;
  uint64_t layout_version = 0;  // of the last run
};

struct Executor::SegmentState {
  explicit SegmentState(size_t bindings_kept) : bindings(bindings_kept) {}
  SegmentState(SegmentState&&) = default;

  LruCache<Ints, Binding> bindings;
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

Executor::Binding Executor::bind(size_t segment, const Sizes& sizes) {
  ++preparations_;
  Binding binding;
  std::array<ArenaPlanner, 2> planners;
  std::vector<size_t> offsets(program_.slots.size());
  const auto planner_of = [&](int slot) -> ArenaPlanner& {
    return planners[static_cast<size_t>(program_.slots[slot].place)];
  };
  ArenaPlanner& device = planners[static_cast<size_t>(Place::device)];
  for (const Program::Step& step : program_.segments[segment].steps) {
    naming_node(step, [&] { binding.launches.push_back(bind_step(step, segments_[segment], sizes)); });
    for (const int slot : std::span(step.slots).subspan(step.input_count)) {
      if (std::ranges::binary_search(program_.inputs, slot)) continue;  // It is updated in place.
      offsets[slot] = planner_of(slot).acquire(bytes_of(program_.slots[slot].type, sizes));
      binding.slot_offsets.emplace_back(slot, offsets[slot]);
    }
    const size_t scratch = binding.launches.back().scratch_bytes;
    binding.scratch_offsets.push_back(scratch == 0 ? 0 : device.acquire(scratch));
    if (scratch != 0) device.release(binding.scratch_offsets.back());
    for (const int slot : step.released) planner_of(slot).release(offsets[slot]);
  }
  binding.bytes = {planners[0].peak(), planners[1].peak()};
  return binding;
}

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

void Executor::run_steps(size_t segment, const Binding& binding, size_t begin, size_t end) {
  SegmentState& state = segments_[segment];
  for (size_t i = begin; i < end; ++i) {
    if (!binding.launches[i].run) continue;
    if (stream_.cancelled) throw Cancelled();
    const Program::Step& step = program_.segments[segment].steps[i];
    Buffers buffers = buffers_of(step);
    buffers.scratch = state.arenas[static_cast<size_t>(Place::device)].data() + binding.scratch_offsets[i];
    timed(segment, i, 1, [&] { binding.launches[i].run(buffers); });
    if (checked_sizes_ != nullptr) check_finite(step);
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

void Executor::run_segment(size_t segment, Sizes& sizes) {
  const Program::Segment& plan = program_.segments[segment];
  SegmentState& state = segments_[segment];
  if (stream_.cancelled) throw Cancelled();
  if (plan.host_steps > 0 || !plan.measuring.empty()) stream_.synchronize();
  for (const size_t position : plan.measuring) timed(segment, position, 0, [&] { measure(segment, position, sizes); });

  key_.clear();
  for (const std::string& symbol : plan.symbols) key_.push_back(sizes.get(symbol));
  Binding& binding = state.bindings.get(key_, [&] { return bind(segment, sizes); });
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
  const auto queue = [&] { run_steps(segment, binding, plan.host_steps, plan.steps.size()); };
  const bool is_watched = profiling_ || checked_sizes_ != nullptr;
  // Recording costs more than a run, so it waits until the same sizes come a second time.
  if (std::exchange(binding.layout_version, layout_version_) != layout_version_) {
    binding.replay = nullptr;
  } else if (!binding.replay && plan.replayable && replays_ && plan.host_steps < plan.steps.size() &&
             stream_.can_record() && !is_watched) {
    binding.replay = stream_.record(queue);
  }
  if (binding.replay && !is_watched) {
    binding.replay();
  } else {
    queue();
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
