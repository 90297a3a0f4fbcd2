// Prepares the launches of a segment for a set of sizes, and lays out its memory.

#include <bit>
#include <optional>
#include <ranges>
#include <set>

#include "exec/executor_state.h"
#include "exec/plain_launch.h"
#include "exec/step_loop.h"
#include "ops/measuring.h"
#include "ops/strided_map.h"

namespace cntk {

using Kind = Program::Step::Kind;

size_t bytes_of(const Type& type, const Sizes& sizes) {
  size_t bytes = size_of(type.dtype);
  for (const Dim& size : type.shape) bytes *= size.evaluate(sizes);
  return bytes;
}

class Executor::Binder {
 public:
  Binder(Executor& executor, size_t segment, const Sizes& sizes, size_t* steps_run)
      : executor_(executor),
        program_(executor.program_),
        index_(segment),
        segment_(program_.segments[segment]),
        state_(executor.segments_[segment]),
        sizes_(sizes),
        steps_run_(steps_run),
        twins_(segment_.steps.size()),
        offsets_(program_.slots.size()) {}

  Binding bind() && {
    state_.recent.resize(segment_.steps.size());
    binding_.steps.reserve(segment_.steps.size());
    binding_.tilings = find_batch_tilings(segment_, sizes_, executor_.stream_.slice_bytes());
    if (!binding_.tilings.empty()) steps_run_ = nullptr;
    rounds_ = executor_.stream_.can_record() && binding_.tilings.empty();
    for (const BatchTiling& tiling : binding_.tilings) {
      add_whole_steps(tiling.begin);
      add(tiling);
    }
    add_whole_steps(segment_.steps.size());
    binding_.bytes = {planners_[0].peak(), planners_[1].peak()};
    return std::move(binding_);
  }

 private:
  /// What a step leaves for its twins.
  struct Shared {
    std::optional<Call> call;
    std::shared_ptr<const Launch> launch;
  };

  static std::span<const int> results_of(const Program::Step& step) {
    return std::span(step.slots).subspan(step.input_count);
  }

  Launch bind_call(const Program::Step& step, const Call& call) {
    if (step.kind == Kind::view) {
      step.node->operation().maps(call);  // Checks that the sizes agree.
      return {.serves_twins = true};
    }
    if (step.kind == Kind::control)
      return {[&runner = state_.controls.at(&step)](const Buffers& buffers) { runner.deliver(buffers); }};
    if (step.kind == Kind::host) return plain_launch(call, nullptr);
    if (std::ranges::all_of(call.out, [](const Extents& extents) { return element_count(extents) == 0; })) return {};
    if (step.kind == Kind::kernel) return step.kernel->bind(call, executor_.stream_);
    std::unique_ptr<Executor>& body = state_.bodies[step.body.get()];
    if (!body) body = std::make_unique<Executor>(*step.body, executor_.stream_);
    return step_loop_launch(call, *body, executor_.stream_);
  }

  std::shared_ptr<const Launch> launch_of(const Program::Step& step, const Sizes& sizes, Shared& shared) {
    if (step.kind == Kind::transfer) {
      return std::make_shared<const Launch>(
          [&stream = executor_.stream_, bytes = bytes_of(program_.slots[step.slots[0]].type, sizes)](
              const Buffers& buffers) { stream.copy(buffers.out(), buffers.in(0), bytes); });
    }
    if (shared.launch && shared.launch->serves_twins) return shared.launch;
    naming_node(step, [&] {
      if (!shared.call) shared.call.emplace(*step.node, sizes);
      shared.call->node = step.node.get();
      shared.launch = std::make_shared<const Launch>(bind_call(step, *shared.call));
    });
    return shared.launch;
  }

  std::shared_ptr<const Launch> launch_of(const Program::Step& step, const Sizes& sizes) {
    Shared own;
    return launch_of(step, sizes, own);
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
      recent.launch = launch_of(step, sizes_, twins_[step.twin]);
      recent.values.assign(values.begin(), values.end());
    }
    return recent.launch;
  }

  ArenaPlanner& planner_of(int slot) { return planners_[static_cast<size_t>(program_.slots[slot].place)]; }
  bool is_updated_in_place(int slot) const { return std::ranges::binary_search(program_.inputs, slot); }

  /// A recording holds addresses, so a small buffer that grows should seldom move the others.
  size_t room_for(size_t bytes) const {
    constexpr size_t kLeast = 8 << 10;
    constexpr size_t kMost = 1 << 20;
    return rounds_ && bytes < kMost ? std::max(std::bit_ceil(bytes), kLeast) : bytes;
  }

  void acquire(int slot, const Sizes& sizes) {
    if (is_updated_in_place(slot)) return;
    offsets_[slot] = planner_of(slot).acquire(room_for(bytes_of(program_.slots[slot].type, sizes)));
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

  /// Runs the step that has just been bound, while the memory at hand will do, and a failure would still undo nothing.
  void run_early(const Program::Step& step) {
    const auto fits = [&](size_t place) { return planners_[place].peak() <= state_.arenas[place].capacity(); };
    if (!fits(0) || !fits(1) ||
        std::ranges::any_of(results_of(step), [&](int slot) { return is_updated_in_place(slot); })) {
      steps_run_ = nullptr;
      return;
    }
    for (const int slot : results_of(step)) executor_.place(index_, slot, offsets_[slot], sizes_);
    executor_.run_step(index_, binding_, (*steps_run_)++);
  }

  void add_whole_steps(size_t end) {
    while (binding_.steps.size() < end) {
      const Program::Step& step = segment_.steps[binding_.steps.size()];
      binding_.steps.push_back({recent_or_new_launch(binding_.steps.size())});
      for (const int slot : results_of(step)) acquire(slot, sizes_);
      find_scratch(binding_.steps.back());
      if (steps_run_ != nullptr) run_early(step);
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
  size_t index_;
  const Program::Segment& segment_;
  SegmentState& state_;
  const Sizes& sizes_;
  size_t* steps_run_;
  bool rounds_ = false;
  std::vector<Shared> twins_;
  Binding binding_;
  std::array<ArenaPlanner, 2> planners_;
  std::vector<size_t> offsets_;  // of each slot
};

const Executor::Binding& Executor::binding_for(size_t segment, const Sizes& sizes, size_t* steps_run) {
  return segments_[segment].bindings.get(key_, [&] {
    Binding binding = Binder(*this, segment, sizes, steps_run).bind();
    binding.number = ++preparations_;
    return binding;
  });
}

}  // namespace cntk
