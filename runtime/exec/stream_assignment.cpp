#include "exec/stream_assignment.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace cntk {
namespace {

using Positions = std::vector<size_t>;

/// The steps that make the operands of each.
std::vector<Positions> find_sources(std::span<const Program::Step> steps) {
  std::vector<Positions> sources(steps.size());
  std::unordered_map<int, size_t> makers;
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::span slots = steps[i].slots;
    for (const int slot : slots.first(steps[i].input_count)) {
      if (makers.contains(slot)) sources[i].push_back(makers[slot]);
    }
    for (const int slot : slots.subspan(steps[i].input_count)) makers[slot] = i;
  }
  return sources;
}

/// The longest chain, and what it needs so soon that crossing between streams would cost more than it hides.
std::vector<bool> find_urgent(const std::vector<Positions>& sources) {
  constexpr size_t kSoon = 16;
  Positions depths(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const size_t source : sources[i]) depths[i] = std::max(depths[i], depths[source] + 1);
  }
  std::vector<bool> urgent(sources.size());
  size_t link = std::ranges::max_element(depths) - depths.begin();
  for (urgent[link] = true; !sources[link].empty(); urgent[link] = true)
    link = std::ranges::max(sources[link], {}, [&](size_t source) { return depths[source]; });
  for (size_t i = sources.size(); i-- > 0;) {
    for (const size_t source : sources[i]) urgent[source] = urgent[source] || (urgent[i] && i - source <= kSoon);
  }
  return urgent;
}

/// For each stream, how many steps of the program come up to and with some step of that stream.
using Progress = std::vector<size_t>;

void advance(Progress& progress, const Progress& to) {
  std::ranges::transform(progress, to, progress.begin(), std::ranges::max);
}

/// The latest steps that have read and written each byte.
class Traces {
 public:
  struct Trace {
    Progress read, written;
  };

  explicit Traces(size_t streams) : from_{{nullptr, {Progress(streams), Progress(streams)}}} {}

  template <class Visit>
  void for_each(std::span<const std::span<const std::byte>> blocks, const Visit& visit) {
    for (const std::span block : blocks) {
      const auto end = cut_at(block.data() + block.size());
      for (auto piece = cut_at(block.data()); piece != end; ++piece) visit(piece->second);
    }
  }

 private:
  using Pieces = std::map<const std::byte*, Trace>;

  Pieces::iterator cut_at(const std::byte* address) {
    const auto after = from_.upper_bound(address);
    return from_.try_emplace(after, address, std::prev(after)->second);
  }

  Pieces from_;
};

}  // namespace

void assign_streams(Program::Segment& segment, int count) {
  // A recording that branches takes longer to start.
  constexpr int64_t kFewestAside = 8;
  const std::span steps = std::span(segment.steps).subspan(segment.host_steps);
  if (count < 2 || !segment.replayable || steps.empty()) return;
  const std::vector<Positions> sources = find_sources(steps);
  const std::vector<bool> urgent = find_urgent(sources);
  Positions aside;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!urgent[i] && !steps[i].slots.empty()) aside.push_back(i);
  }
  if (std::ssize(aside) < kFewestAside) return;

  segment.is_multi_stream = true;
  Positions latest(count, SIZE_MAX);
  int turn = 0;
  for (const size_t i : aside) {
    const auto continued = std::ranges::find_first_of(latest, sources[i]);
    steps[i].stream =
        continued != latest.end() ? static_cast<int>(continued - latest.begin()) : 1 + turn++ % (count - 1);
    latest[steps[i].stream] = i;
  }
}

std::vector<std::vector<size_t>> find_waits(std::span<const Footprint> steps) {
  size_t streams = 0;
  for (const Footprint& step : steps) streams = std::max<size_t>(streams, step.stream + 1);
  Traces traces(streams);
  std::vector<Positions> waits(steps.size());
  std::vector<Progress> done(steps.size(), Progress(streams));  // once each step is
  Progress latest(streams);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Footprint& step = steps[i];
    Progress needed(streams);
    traces.for_each(step.read, [&](Traces::Trace& trace) {
      advance(needed, trace.written);
      trace.read[step.stream] = i + 1;
    });
    traces.for_each(step.written, [&](Traces::Trace& trace) {
      advance(needed, trace.read);
      advance(needed, trace.written);
      trace.written[step.stream] = i + 1;
    });
    needed[step.stream] = std::exchange(latest[step.stream], i + 1);
    // The later ones may have waited for the earlier.
    std::ranges::sort(needed, std::greater{});
    for (const size_t count : needed) {
      if (count == 0 || done[i][steps[count - 1].stream] >= count) continue;
      waits[i].push_back(count - 1);
      advance(done[i], done[count - 1]);
    }
    done[i][step.stream] = i + 1;
  }
  return waits;
}

}  // namespace cntk
