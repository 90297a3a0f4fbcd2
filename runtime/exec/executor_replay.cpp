// Records a segment's work, replays it, and updates the recording in place for other addresses and growing sizes.

#include <algorithm>

#include "exec/executor_state.h"
#include "exec/stream_assignment.h"

namespace cntk {
namespace {

/// Such as an exchange between ranks, which the host takes part in.
bool is_unrecorded(const Program::Step& step) { return step.node->attributes().flag("unrecorded"); }

/// Tasks that are queued anew each time, with a recording of each stretch between them.
class PiecewiseRecording final : public Recording {
 public:
  /// `unrecorded` has what queues each of the first kind, by its position.
  PiecewiseRecording(std::vector<Task> tasks, const std::map<size_t, std::function<void()>>& unrecorded,
                     Stream& stream) {
    size_t begin = 0;
    const auto record_up_to = [&](size_t end) {
      if (begin == end) return;
      std::vector<Task> stretch(end - begin);
      for (size_t i = begin; i < end; ++i) {
        stretch[i - begin].queue = std::move(tasks[i].queue);
        for (const size_t earlier : tasks[i].after) {
          if (earlier >= begin) stretch[i - begin].after.push_back(earlier - begin);
        }
      }
      pieces_.emplace_back([recording = std::shared_ptr(stream.record(stretch))] { recording->replay(); });
    };
    for (const auto& [position, queue] : unrecorded) {
      record_up_to(position);
      pieces_.push_back(queue);
      begin = position + 1;
    }
    record_up_to(tasks.size());
  }

  void replay() override {
    for (const std::function<void()>& piece : pieces_) piece();
  }
  bool update(size_t /*task*/, const std::function<void()>& /*queue*/) override { return false; }

 private:
  std::vector<std::function<void()>> pieces_;
};

}  // namespace

void Executor::watch_growth(size_t segment) {
  SegmentState& state = segments_[segment];
  SegmentState::Growth& growth = state.growth;
  if (!growth.stride.empty() || growth.is_given_up) return;
  growth.last.resize(key_.size());
  growth.change.resize(key_.size());
  bool is_steady = true;
  for (size_t i = 0; i < key_.size(); ++i) {
    const int64_t change = key_[i] - std::exchange(growth.last[i], key_[i]);
    is_steady &= std::exchange(growth.change[i], change) == change && change >= 0;
  }
  // Updating a step costs about as much as running it does, so most must stay as they are.
  const auto changes = [&](const SegmentState::Recent& step) {
    return std::ranges::any_of(step.symbols, [&](size_t symbol) { return growth.change[symbol] != 0; });
  };
  const int64_t changing = is_steady ? std::ranges::count_if(state.recent, changes) : 0;
  if (changing > 0 && 2 * changing < std::ssize(state.recent)) growth.stride = growth.change;
}

Executor::Replay& Executor::replay_for(size_t segment) {
  SegmentState& state = segments_[segment];
  family_ = key_;
  for (size_t i = 0; i < state.growth.stride.size(); ++i) {
    if (state.growth.stride[i] != 0) family_[i] = -1;
  }
  return state.replays.get(family_, [&] {
    ++state.families;
    return Replay{};
  });
}

std::vector<Task> Executor::side_by_side(size_t segment, const Binding& binding, const Sizes& sizes) {
  const Program::Segment& plan = program_.segments[segment];
  const std::byte* arena = segments_[segment].arena(Place::device).data();
  std::vector<Task> tasks;
  std::vector<Footprint> footprints;
  for (size_t position = plan.host_steps; position < plan.steps.size(); ++position) {
    const Program::Step& step = plan.steps[position];
    const Binding::BoundStep& bound = binding.steps[position];
    if (!bound.launch->run) continue;
    tasks.push_back({[=, this, &binding] { run_step(segment, binding, position); }});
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

bool Executor::for_changed_steps(size_t segment, const Binding& binding, Replay& replay,
                                 const std::function<bool(size_t)>& visit) {
  const Program::Segment& plan = program_.segments[segment];
  std::byte* arena = segments_[segment].arena(Place::device).data();
  replay.launches.resize(plan.steps.size());
  size_t next = 0;
  const auto moves = [&](void* address) {
    if (next == replay.addresses.size()) replay.addresses.emplace_back();
    return std::exchange(replay.addresses[next++], address) != address;
  };
  for (size_t position = plan.host_steps; position < plan.steps.size(); ++position) {
    const Binding::BoundStep& bound = binding.steps[position];
    bool changes = moves(bound.launch->scratch_bytes > 0 ? arena + bound.scratch_offset : nullptr);
    for (const int slot : plan.steps[position].slots) changes |= moves(addresses_[slot]);
    if (replay.launches[position] != bound.launch) {
      replay.launches[position] = bound.launch;
      changes = true;
    }
    if (changes && !visit(position)) return false;
  }
  return true;
}

void Executor::record(size_t segment, const Binding& binding, const Sizes& sizes, Replay& replay, bool in_a_chain) {
  const Program::Segment& plan = program_.segments[segment];
  replay.launches.clear();
  replay.updates = 0;
  std::vector<Task> tasks;
  std::map<size_t, std::function<void()>> unrecorded;
  if (!binding.tilings.empty()) {
    tasks.push_back({[&] { run_steps(segment, binding, plan.host_steps, plan.steps.size()); }});
  } else if (!in_a_chain) {
    tasks = side_by_side(segment, binding, sizes);
    for (size_t position = plan.host_steps, task = 0; position < plan.steps.size(); ++position) {
      if (!binding.steps[position].launch->run) continue;
      // The cache moves its bindings.
      if (is_unrecorded(plan.steps[position]))
        unrecorded[task] = [=, this] { run_step(segment, *segments_[segment].replayed, position); };
      ++task;
    }
  } else {
    for_changed_steps(segment, binding, replay, [&](size_t position) {
      Task task{[=, this, &binding] { run_step(segment, binding, position); }};
      if (!tasks.empty()) task.after = {tasks.size() - 1};
      tasks.push_back(std::move(task));
      return true;
    });
  }
  replay.recording = unrecorded.empty() ? stream_.record(tasks)
                                        : std::make_unique<PiecewiseRecording>(std::move(tasks), unrecorded, stream_);
}

void Executor::update(size_t segment, const Binding& binding, Replay& replay) {
  // Whatever interrupts this leaves no recording.
  std::unique_ptr<Recording> recording = std::move(replay.recording);
  if (replay.launches.empty() || !binding.tilings.empty()) return;
  const size_t first = program_.segments[segment].host_steps;
  if (for_changed_steps(segment, binding, replay, [&](size_t position) {
        return recording->update(position - first, [&] { run_step(segment, binding, position); });
      })) {
    replay.recording = std::move(recording);
    ++replay.updates;
    return;
  }
  // A recording has to serve several calls to be worth making.
  constexpr int64_t kFewestUpdates = 4;
  replay.resists_updates = replay.updates < kFewestUpdates && std::exchange(replay.has_failed, true);
  if (SegmentState::Growth& growth = segments_[segment].growth; replay.resists_updates && !growth.stride.empty())
    growth = {.is_given_up = true};
}

bool Executor::replay(size_t segment, const Binding& binding, const Sizes& sizes, Replay& replay) {
  SegmentState::Growth& growth = segments_[segment].growth;
  const bool is_settled = replay.binding == binding.number && replay.layout_version == layout_version_;
  bool has_grown = !growth.stride.empty() && replay.calls > 0;
  for (size_t i = 0; has_grown && i < key_.size(); ++i) has_grown = key_[i] == replay.key[i] + growth.stride[i];
  replay.key = key_;
  replay.binding = binding.number;
  replay.layout_version = layout_version_;

  if (replay.recording && !is_settled) update(segment, binding, replay);
  // Recording costs as much as several runs, and among many sizes some come again by chance.
  constexpr int64_t kMostAwaited = 8;
  const int64_t awaited = records_soon_ ? 2 : std::clamp<int64_t>(segments_[segment].families / 2, 2, kMostAwaited);
  const Program::Segment& plan = program_.segments[segment];
  if (++replay.calls >= awaited && !replay.recording) {
    const bool is_whole = std::ranges::none_of(plan.steps, is_unrecorded);
    // Only a chain stays right when buffers move.
    const bool in_a_chain = is_whole && (!plan.is_multi_stream || !growth.stride.empty());
    const bool can_update = in_a_chain && binding.tilings.empty() && !replay.resists_updates;
    if ((is_settled || can_update) && (is_whole || binding.tilings.empty()))
      record(segment, binding, sizes, replay, in_a_chain);
  }
  if (!replay.recording) return false;
  segments_[segment].replayed = &binding;
  replay.recording->replay();
  growth.goes_on = has_grown && !growth.stride.empty();
  return true;
}

void Executor::prepare_next(size_t segment, Sizes sizes) {
  const Program::Segment& plan = program_.segments[segment];
  SegmentState& state = segments_[segment];
  key_.clear();
  for (const std::string& symbol : plan.symbols) {
    key_.push_back(sizes.get(symbol) + state.growth.stride[key_.size()]);
    sizes.set(symbol, key_.back());
  }
  // The caller has yet to fetch the outputs.
  const std::shared_ptr<void> put_back(nullptr, [&, addresses = addresses_, version = layout_version_](void*) mutable {
    addresses_.swap(addresses);
    layout_version_ = version;
  });
  try {
    const Binding& binding = binding_for(segment, sizes, nullptr);
    if (binding.bytes[0] > state.arenas[0].capacity() || binding.bytes[1] > state.arenas[1].capacity()) return;
    for (const auto& [slot, offset] : binding.slot_offsets) place(segment, slot, offset, sizes);
    Replay& next = replay_for(segment);
    next.binding = 0;
    update(segment, binding, next);
  } catch (const Error& error) {
    // The call that has those sizes will hear of it, if there is one.
    if (error.kind() == Error::Kind::device) throw;
  }
}

}  // namespace cntk
