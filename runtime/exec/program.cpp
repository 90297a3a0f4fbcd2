#include "exec/program.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <stdexcept>
#include <unordered_set>

#include "base/error.h"
#include "exec/stream_assignment.h"
#include "ops/assumption.h"
#include "ops/control.h"
#include "ops/leaves.h"
#include "ops/measuring.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Kind = Program::Step::Kind;
using NodeSet = std::unordered_set<const Node*>;

bool is_leaf(const Node& node) { return node.is(op::input) || node.is(op::constant); }
/// It shares its operand's buffer, and only checks sizes.
bool is_view(const Node& node) { return node.is(op::reshape) || node.is(op::assume); }

/// Host operations, and the arithmetic that lies between them and nothing else: it is not worth a trip to the device.
NodeSet find_host_nodes(const std::vector<NodePtr>& nodes, const Values& outputs) {
  NodeSet possible;
  for (const NodePtr& node : nodes) {
    const Operation& operation = node->operation();
    const bool has_plain_kernel =
        (operation.maps != nullptr || operation.portable != nullptr) && operation.decompose == nullptr;
    const auto is_at_hand = [&](const Value& input) {
      return input.is(op::constant) || possible.contains(input.node.get());
    };
    if (operation.host != nullptr || node->attributes().flag("host") ||
        (has_plain_kernel && !node->attributes().has("storage") && std::ranges::all_of(node->inputs(), is_at_hand))) {
      possible.insert(node.get());
    }
  }
  NodeSet on_host;
  NodeSet read_by_device;
  for (const Value& output : outputs) read_by_device.insert(output.node.get());
  for (const NodePtr& held : std::views::reverse(nodes)) {
    const Node* node = held.get();
    const bool must = node->operation().host != nullptr || node->is(op::input);
    if (possible.contains(node) && (must || !read_by_device.contains(node))) {
      on_host.insert(node);
    } else {
      for (const Value& input : node->inputs()) read_by_device.insert(input.node.get());
    }
  }
  return on_host;
}

/// The earliest segment in which each node can run.
std::unordered_map<const Node*, int> assign_segments(const std::vector<NodePtr>& nodes, const NodeSet& on_host) {
  std::unordered_map<const Node*, int> segments;
  std::map<std::string, int, std::less<>> measured_in;
  // A node may mention a measured size without reading the node that measures it, so the order alone is not enough.
  for (bool changed = true; changed;) {
    changed = false;
    for (const NodePtr& node : nodes) {
      const bool measures = node->attributes().has("measured");
      int segment = 0;
      for (const Value& input : node->inputs()) {
        const bool from_host = on_host.contains(input.node.get());
        if (input.is(op::constant) || (from_host && input.is(op::input) && !is_control(*node))) continue;
        const bool waits = measures || (on_host.contains(node.get()) && !from_host);
        segment = std::max(segment, segments[input.node.get()] + (waits ? 1 : 0));
      }
      std::vector<std::string> symbols;
      collect_symbols(*node, symbols);
      for (const std::string& symbol : symbols) {
        const auto measured = measured_in.find(measurement_of(symbol));
        if (measured != measured_in.end()) segment = std::max(segment, measured->second);
      }
      if (segment > std::ssize(nodes)) throw std::logic_error("a size is needed to measure itself");
      if (measures) measured_in[node->attributes().text("measured")] = segment;
      changed |= std::exchange(segments[node.get()], segment) != segment;
    }
  }
  return segments;
}

class Scheduler {
 public:
  Scheduler(Program& program, const Device& device) : program_(program), device_(device) {}

  int add_slot(const Value& value, Place place) {
    program_.slots.push_back({value.type(), place, nullptr});
    return slots_[index_of(place)][value] = static_cast<int>(program_.slots.size()) - 1;
  }

  /// The slot that holds a value in `place` when `segment` needs it, or with `early`, before that segment begins.
  int slot_for(Value value, Place place, int segment, bool early = false) {
    while (is_view(*value.node)) value = Value(value.operand(0));
    ValueMap<int>& here = slots_[index_of(place)];
    if (const auto found = here.find(value); found != here.end()) return found->second;
    const int slot = add_slot(value, place);
    if (const Tensor* tensor = constant_of(value)) {
      program_.slots[slot].constant = place == Place::host ? tensor->storage() : device_.upload(*tensor);
    } else {
      const bool download = place == Place::host;
      const int source = slots_[index_of(download ? Place::device : Place::host)].at(value);
      program_.segments.at(download || early ? segment - 1 : segment)
          .steps.push_back({Kind::transfer, value.node, {source, slot}, 1});
    }
    return slot;
  }

  int output_slot(const Value& value) {
    const auto on_host = slots_[index_of(Place::host)].find(value);
    if (on_host != slots_[index_of(Place::host)].end() &&
        (value.node->operation().host != nullptr || value.is(op::input)))
      return on_host->second;
    return slot_for(value, Place::device, static_cast<int>(program_.segments.size()) - 1);
  }

  void add_step(const NodePtr& node, bool on_host, int segment_index) {
    Program::Segment& segment = program_.segments[segment_index];
    Program::Step step{on_host ? Kind::host : Kind::kernel, node};
    if (is_view(*node)) {
      step.kind = Kind::view;
    } else {
      if (node->is(op::step_loop)) {
        step.kind = Kind::loop;
        step.body = std::make_unique<Program>(node->attributes().graph("body"), device_);
        segment.replayable = false;
      } else if (is_control(*node)) {
        step.kind = Kind::control;
        step.body = std::make_unique<Program>(node->attributes().graph("body"), device_);
        if (node->is(op::branch))
          step.otherwise = std::make_unique<Program>(node->attributes().graph("otherwise"), device_);
        segment.replayable = false;
      } else if (!on_host) {
        step.kernel = device_.compile(*node);
      }
      const Place place = on_host ? Place::host : Place::device;
      const size_t read_by_host = step.kind == Kind::loop      ? Scan::kScheduleInputs
                                  : step.kind == Kind::control ? steering_inputs(*node)
                                                               : 0;
      for (const Value& input : node->inputs()) {
        step.slots.push_back(slot_for(input, step.slots.size() < read_by_host ? Place::host : place, segment_index,
                                      step.kind == Kind::control));
      }
      step.input_count = step.slots.size();
      for (const Value& value : outputs_of(node)) step.slots.push_back(add_slot(value, place));
    }
    if (node->attributes().has("measured")) segment.measuring.push_back(segment.steps.size());
    segment.steps.push_back(std::move(step));
    if (on_host) segment.host_steps = segment.steps.size();
  }

 private:
  size_t index_of(Place place) const { return device_.shares_host_memory() ? 0 : static_cast<size_t>(place); }

  Program& program_;
  const Device& device_;
  std::array<ValueMap<int>, 2> slots_;
};

/// A slot that a later segment reads is never released: each segment has its own memory.
void find_lifetimes(Program& program) {
  std::unordered_set<int> read_later(program.outputs.begin(), program.outputs.end());
  for (Program::Segment& segment : std::views::reverse(program.segments)) {
    std::unordered_set<int> made_here;
    for (const Program::Step& step : segment.steps) {
      made_here.insert(step.slots.begin() + static_cast<ptrdiff_t>(step.input_count), step.slots.end());
      collect_symbols(*step.node, segment.symbols);
    }
    for (Program::Step& step : std::views::reverse(segment.steps)) {
      for (const int slot : step.slots) {
        if (read_later.insert(slot).second && made_here.contains(slot)) step.released.push_back(slot);
      }
    }
  }
}

bool are_twins(const Node& a, const Node& b) {
  const auto are_alike = [](const Value& x, const Value& y) {
    return x.type() == y.type() && x.is(op::constant) == y.is(op::constant);
  };
  return std::ranges::equal(a.inputs(), b.inputs(), are_alike) && a.attributes() == b.attributes();
}

/// Of two layers with the same weights. Constants such as zero points may be packed with them.
bool pack_alike(const Node& a, const Node& b) {
  const auto is_same_if_constant = [](const Value& x, const Value& y) {
    return !x.is(op::constant) || constant_of(x)->storage() == constant_of(y)->storage();
  };
  return a.is(b.operation()) && are_twins(a, b) && std::ranges::equal(a.inputs(), b.inputs(), is_same_if_constant);
}

void find_twins(Program::Segment& segment) {
  // Layers repeat within a few dozen steps, and a bound keeps the search linear.
  constexpr size_t kMostCompared = 32;
  std::map<const Operation*, std::vector<size_t>> firsts;
  for (size_t position = 0; position < segment.steps.size(); ++position) {
    Program::Step& step = segment.steps[position];
    step.twin = position;
    if (step.kind != Kind::kernel && step.kind != Kind::view) continue;
    std::vector<size_t>& known = firsts[&step.node->operation()];
    auto latest = known | std::views::reverse | std::views::take(kMostCompared);
    const auto found =
        std::ranges::find_if(latest, [&](size_t first) { return are_twins(*segment.steps[first].node, *step.node); });
    if (found == latest.end()) {
      known.push_back(position);
    } else {
      step.twin = *found;
    }
  }
}

}  // namespace

Program::Program(const Graph& graph, const Device& device, const PackedWeights& saved) {
  std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  const NodeSet on_host = find_host_nodes(nodes, graph.outputs);
  const auto segment_of = assign_segments(nodes, on_host);
  const auto turn = [&](const NodePtr& node) {
    return std::pair(segment_of.at(node.get()), on_host.contains(node.get()) ? 0 : is_control(*node) ? 1 : 2);
  };
  std::ranges::stable_sort(nodes, {}, turn);
  segments.resize(nodes.empty() ? 1 : turn(nodes.back()).first + 1);

  Scheduler scheduler(*this, device);
  for (const Value& input : graph.inputs) {
    inputs.push_back(scheduler.add_slot(input, input.attributes().flag("host") ? Place::host : Place::device));
  }
  for (const NodePtr& node : nodes) {
    if (is_leaf(*node)) continue;
    with_context("node " + node->label(),
                 [&] { scheduler.add_step(node, on_host.contains(node.get()), turn(node).first); });
  }
  for (const Value& output : graph.outputs) outputs.push_back(scheduler.output_slot(output));
  find_lifetimes(*this);
  for (Segment& segment : segments) {
    assign_streams(segment, device.stream_count());
    find_twins(segment);
  }

  auto next = saved.begin();
  for (const Segment& segment : segments) {
    for (const Step& step : segment.steps) {
      if (step.kernel) step.kernel->prepare(next == saved.end() ? std::span<const Tensor>{} : *next++);
    }
  }
}

void Program::pack(ValueMap<Tensor> detached) const {
  std::unordered_map<const void*, const Step*> packed_by;
  for (const Segment& segment : segments) {
    for (const Step& step : segment.steps) {
      if (!step.kernel) continue;
      const auto entry = detached.extract({step.node, 0});
      if (!entry) continue;
      const Step*& earlier = packed_by[entry.mapped().data()];
      if (earlier != nullptr && pack_alike(*earlier->node, *step.node)) {
        step.kernel->prepare(earlier->kernel->packed());
      } else {
        step.kernel->pack(entry.mapped());
        earlier = &step;
      }
    }
  }
}

PackedWeights Program::packed() const {
  PackedWeights all;
  for (const Segment& segment : segments) {
    for (const Step& step : segment.steps) {
      if (step.kernel) all.push_back(step.kernel->packed());
    }
  }
  return all;
}

}  // namespace cntk
