#include "formats/cntk/recurrence.h"

#include <algorithm>
#include <map>
#include <set>

#include <limits>
#include <utility>
#include "base/error.h"
#include "base/text.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;

bool is_delay(const NetworkNode& node) { return node.operation == "PastValue" || node.operation == "FutureValue"; }

class Recurrence {
 public:
  Recurrence(Translator& translator, const std::vector<int>& members)
      : translator_(translator), nodes_(translator.network.nodes), members_(members.begin(), members.end()) {
    std::ranges::copy_if(members_, std::back_inserter(delays_), [&](int member) { return is_delay(nodes_[member]); });
    for (const int delay : delays_) {
      const NetworkNode& node = nodes_[delay];
      if (node.operation != nodes_[delays_[0]].operation) reject("runs both forwards and backwards");
      if (node.inputs.size() != 2 || members_.contains(node.inputs[1])) reject("has no initial state from outside");
    }
    order_steps();
    find_axis();
  }

  void translate() {
    guess_shapes();
    Scan scan(axis_, nodes_[delays_[0]].operation == "FutureValue");
    std::map<int, Variable> inside;
    std::map<int, size_t> first_state;
    // A delay of several steps is a chain of states.
    for (const int delay : delays_) {
      Variable initial = translator_.variables[nodes_[delay].inputs[1]];
      initial.value = cast(initial.value, dtype_);
      const Shape sample = shapes_.at(delay);
      const Value rows = with_context("node " + quote(nodes_[delay].shown_name()),
                                      [&] { return initial_rows(nodes_[delay], initial, axis_.batch(), sample); });
      first_state[delay] = scan.states.size();
      Value previous;
      for (int64_t back = 0; back < rows.dim(1).constant(); ++back) {
        const Value state = scan.add_state(reshape(slice(rows, 1, back, 1), {axis_.batch(), product(sample)}));
        scan.states.back().next = std::exchange(previous, state);
      }
      inside[delay] = Variable{previous, Axes::step}.with_sample(sample);
    }
    translator_.loop = &scan;
    for (const int step : steps_) {
      Variables operands;
      for (const int input : nodes_[step].inputs) {
        if (!inside.contains(input)) inside[input] = feed(scan, translator_.variables[input]);
        operands.push_back(inside[input]);
      }
      inside[step] = translator_.translate(nodes_[step], operands);
    }
    translator_.loop = nullptr;
    for (const int delay : delays_) {
      const Variable& state = inside.at(delay);
      const Variable next = inside.at(nodes_[delay].inputs[0]).with_rank_at_least(state.rank()).on_axes_of(state);
      scan.states[first_state[delay]].next =
          cast(next.with(expand(next.value, state.value.shape())).flat().value, dtype_);
    }

    // Every member is emitted; the passes drop those that nothing reads.
    for (const int member : members_)
      scan.emitted.push_back(inside.at(member).on_axes_of(inside.at(delays_[0])).flat().value);
    const Values results = scan.build();
    label_new_nodes(results, nodes_[delays_[0]].shown_name());
    auto result = results.begin() + std::ssize(scan.states);
    for (const int member : members_)
      translator_.variables[member] = Variable::of({*result++, axis_}).with_sample(inside.at(member).sample());
  }

 private:
  [[noreturn]] void reject(std::string_view reason) const {
    fail("the recurrence through node {} {}", quote(nodes_[*members_.begin()].shown_name()), reason);
  }

  /// Orders the members that are not delays, each after those that it reads.
  void order_steps() {
    std::map<int, int> waiting;
    std::multimap<int, int> readers;
    for (const int member : members_) {
      if (is_delay(nodes_[member])) continue;
      for (const int input : nodes_[member].inputs) {
        if (!members_.contains(input) || is_delay(nodes_[input])) continue;
        ++waiting[member];
        readers.emplace(input, member);
      }
      if (waiting[member] == 0) steps_.push_back(member);
    }
    for (size_t next = 0; next < steps_.size(); ++next) {
      for (auto [reader, end] = readers.equal_range(steps_[next]); reader != end; ++reader) {
        if (--waiting[reader->second] == 0) steps_.push_back(reader->second);
      }
    }
    if (steps_.size() + delays_.size() != members_.size()) reject("has a cycle without a PastValue or FutureValue");
  }

  /// The axis is that of the sequences that flow in. A ReconcileDynamicAxis names it outright.
  void find_axis() {
    const Variable* best = nullptr;
    int best_rank = 0;
    for (const int step : steps_) {
      const NetworkNode& node = nodes_[step];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Variable& operand = translator_.variables[node.inputs[i]];
        if (members_.contains(node.inputs[i]) || operand.axes == Axes::none) continue;
        const int rank = operand.axes == Axes::batch                ? 1
                         : node.operation != "ReconcileDynamicAxis" ? 3
                         : i == 0                                   ? 2
                                                                    : 4;
        if (rank > best_rank) std::tie(best, best_rank) = std::pair(&operand, rank);
      }
    }
    if (best == nullptr) reject("reads no sequence, so its length is unknown");
    axis_ = best->sequences().axis;
    dtype_ = is_real(best->value.dtype()) ? best->value.dtype() : DType::f32;
  }

  Variable feed(Scan& scan, const Variable& outer) const {
    if (outer.axes == Axes::none) return {scan.add_fixed(outer.value)};
    const Variable flat = outer.flat();
    const Value inner = outer.axes == Axes::batch ? scan.add_per_sequence(flat.value)
                                                  : scan.add_scanned(align(flat.sequences(), axis_));
    return Variable{inner, Axes::step}.with_sample(outer.sample());
  }

  /// A state's shape is needed before the body that defines it can be read. Start from what the file says, or from
  /// the initial state, and go round until nothing changes.
  void guess_shapes() {
    for (const int delay : delays_) {
      const NetworkNode& node = nodes_[delay];
      const std::optional<Ints>& hint = node.shape_hint ? node.shape_hint : nodes_[node.inputs[0]].shape_hint;
      const bool usable = hint && std::ranges::all_of(*hint, [](int64_t size) { return size > 0; });
      shapes_[delay] = usable ? Shape(hint->rbegin(), hint->rend()) : translator_.variables[node.inputs[1]].sample();
    }
    bool changed = true;
    for (size_t round = 0; changed && round < delays_.size() + 2; ++round) {
      for (const int step : steps_) {
        shapes_.erase(step);
        if (const std::optional<Shape> shape = guess_shape(nodes_[step])) shapes_[step] = *shape;
      }
      changed = false;
      for (const int delay : delays_) {
        const auto next = shapes_.find(nodes_[delay].inputs[0]);
        if (next == shapes_.end()) continue;
        const Shape initial = translator_.variables[nodes_[delay].inputs[1]].sample();
        const Shape shape = product(initial) == 1 ? next->second : broadcast_shapes(next->second, initial);
        changed |= std::exchange(shapes_[delay], shape) != shape;
      }
    }
  }

  std::optional<Shape> guess_shape(const NetworkNode& node) {
    Variables known;
    for (const int operand : node.inputs) {
      const Variable& outer = translator_.variables[operand];
      if (members_.contains(operand) && !shapes_.contains(operand)) continue;
      if (!members_.contains(operand) && outer.axes == Axes::none) {
        known.push_back(outer);
      } else {
        const Shape sample = members_.contains(operand) ? shapes_.at(operand) : outer.sample();
        known.push_back({input({dtype_, Shape{Dim::symbol(std::string(kRows))} + sample}), Axes::step});
      }
    }
    try {
      if (known.size() == node.inputs.size()) return translator_.translate(node, known).sample();
      if (scalar_function_of(node.operation) && !known.empty()) return broadcast_apply(known, broadcast_all).sample();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a wrong guess; a real fault shows when the body is built
    }
    if (node.operation != "Times" || node.inputs.empty() || members_.contains(node.inputs[0])) return std::nullopt;
    const Shape weights = translator_.variables[node.inputs[0]].sample();
    return axes_of(weights,
                   weights.size() - std::min<size_t>(weights.size(), node.attributes.integer_or("outputRank", 1)));
  }

  static Value broadcast_all(const Values& values) {
    Value result = values[0];
    for (const Value& value : values) result = expand(result, value.shape());
    return result;
  }

  Translator& translator_;
  const std::vector<NetworkNode>& nodes_;
  std::set<int> members_;
  std::vector<int> delays_;
  std::vector<int> steps_;
  SequenceAxis axis_;
  DType dtype_ = DType::f32;
  std::map<int, Shape> shapes_;
};

}  // namespace

// Tarjan's algorithm, without recursion: a network may be very deep.
std::vector<std::vector<int>> strongly_connected_groups(const Network& network, const std::vector<int>& outputs) {
  constexpr int kUnseen = -1;
  constexpr int kPlaced = std::numeric_limits<int>::max();
  std::vector<int> lowest(network.nodes.size(), kUnseen);  // the earliest place in `open` that a node reaches
  std::vector<int> open;
  struct Visit {
    int node;
    int place;
    size_t next_input = 0;
  };
  std::vector<Visit> path;
  const auto enter = [&](int node) {
    lowest[node] = static_cast<int>(open.size());
    path.push_back({node, lowest[node]});
    open.push_back(node);
  };

  std::vector<std::vector<int>> groups;
  for (const int output : outputs) {
    if (lowest[output] == kUnseen) enter(output);
    while (!path.empty()) {
      auto& [node, place, next_input] = path.back();
      const std::vector<int>& inputs = network.nodes[node].inputs;
      if (next_input < inputs.size()) {
        if (lowest[inputs[next_input]] == kUnseen) {
          enter(inputs[next_input]);
        } else {
          lowest[node] = std::min(lowest[node], lowest[inputs[next_input++]]);
        }
        continue;
      }
      if (lowest[node] == place) {
        for (const int member : groups.emplace_back(open.begin() + place, open.end())) lowest[member] = kPlaced;
        open.resize(place);
      }
      path.pop_back();
    }
  }
  return groups;
}

void translate_recurrence(Translator& translator, const std::vector<int>& members) {
  Recurrence(translator, members).translate();
}

}  // namespace cntk
