#include "exec/executor.h"

#include <chrono>
#include <cmath>

#include "exec/executor_state.h"

namespace cntk {

using Kind = Program::Step::Kind;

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
  offers_.resize(program_.slots.size());
  Offer& known = offers_[program_.outputs[position]];
  // Outputs may be one value, which can be written to only one place.
  if (!known.memory.empty() && known.position != position) return;
  if (known.memory.data() != memory.data() || known.memory.size() != memory.size()) ++layout_version_;
  known = {memory, position};
}

void Executor::place(size_t segment, int slot, size_t offset, const Sizes& sizes) {
  const Program::Slot& own = program_.slots[slot];
  const std::span<std::byte> offered = offers_.empty() ? std::span<std::byte>() : offers_[slot].memory;
  void* address = !offered.empty() && bytes_of(own.type, sizes) <= offered.size()
                      ? offered.data()
                      : segments_[segment].arena(own.place).data() + offset;
  if (std::exchange(addresses_[slot], address) != address && segment + 1 < segments_.size()) ++layout_version_;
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

void Executor::run_step(size_t segment, const Binding& binding, size_t position, int64_t first_sample, bool is_last) {
  const Binding::BoundStep& bound = binding.steps[position];
  const Launch& launch = is_last && bound.last_launch ? *bound.last_launch : *bound.launch;
  if (!launch.run) return;
  if (stream_.cancelled) throw Cancelled();
  const Program::Step& step = program_.segments[segment].steps[position];
  Buffers buffers = buffers_of(step);
  for (size_t i = 0; i < bound.sample_bytes.size(); ++i)
    pointers_[i] = static_cast<std::byte*>(pointers_[i]) + first_sample * bound.sample_bytes[i];
  buffers.scratch = segments_[segment].arena(Place::device).data() + bound.scratch_offset;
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

void Executor::run_segment(size_t segment, Sizes& sizes) {
  const Program::Segment& plan = program_.segments[segment];
  SegmentState& state = segments_[segment];
  state.growth.goes_on = false;
  if (stream_.cancelled) throw Cancelled();
  if (plan.host_steps > 0 || !plan.measuring.empty()) stream_.synchronize();
  for (const size_t position : plan.measuring) timed(segment, position, 0, [&] { measure(segment, position, sizes); });

  key_.clear();
  for (const std::string& symbol : plan.symbols) key_.push_back(sizes.get(symbol));
  Replay* known = nullptr;
  if (stream_.can_record() && plan.replayable && replays_ && plan.host_steps < plan.steps.size() && !profiling_ &&
      checked_sizes_ == nullptr) {
    watch_growth(segment);
    known = &replay_for(segment);
  }
  // With sizes that are new, the device works on each step while the host prepares the next. Should the arena then have
  // to grow, it is copied, so that is for small ones.
  constexpr size_t kMostCopied = size_t{512} << 20U;
  const bool runs_early = known != nullptr && known->calls == 0 && state.arena(Place::device).capacity() <= kMostCopied;
  size_t done = 0;
  const Binding& binding = binding_for(segment, sizes, runs_early ? &done : nullptr);
  // A recording may hold on to the old memory itself, even if the new has the same address.
  const auto forget_recordings = [&] {
    ++layout_version_;
    for (SegmentState& each : segments_) each.replays.for_each([](Replay& replay) { replay.recording = nullptr; });
  };
  for (const Place place : {Place::host, Place::device}) {
    if (state.arena(place).reserve(binding.bytes[static_cast<size_t>(place)], place, stream_, done > 0))
      forget_recordings();
  }
  for (const auto& [slot, offset] : binding.slot_offsets) place(segment, slot, offset, sizes);

  run_steps(segment, binding, done, plan.host_steps);
  if (known == nullptr || !replay(segment, binding, sizes, *known))
    run_steps(segment, binding, std::max(done, plan.host_steps), plan.steps.size());
}

void Executor::run(Sizes& sizes) {
  for (size_t segment = 0; segment < segments_.size(); ++segment) run_segment(segment, sizes);
  for (size_t segment = 0; segment < segments_.size(); ++segment) {
    if (segments_[segment].growth.goes_on) prepare_next(segment, sizes);
  }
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
