#include "builder/shape_inference.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "builder/open_shapes.h"
#include "formats/cntk/recurrence.h"
#include "ops/leaves.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;
using Report = std::function<void(int node, const Error& error)>;

Shape row_major(const Ints& shape) { return {shape.rbegin(), shape.rend()}; }

std::optional<Ints> shape_of(const Variable& variable) {
  if (!variable.value || !is_static(variable.sample())) return std::nullopt;
  const Ints extents = evaluate(variable.sample(), {});
  return Ints(extents.rbegin(), extents.rend());
}

std::vector<std::optional<Ints>> shapes_of(const Variables& variables) {
  std::vector<std::optional<Ints>> shapes;
  for (const Variable& variable : variables) shapes.push_back(shape_of(variable));
  return shapes;
}

bool is_known(const Variable& variable) { return static_cast<bool>(variable.value); }

class Inference {
 public:
  Inference(Network& network, DType dtype, const Report& report)
      : nodes_(network.nodes), translator_(network, false), dtype_(dtype), report_(report) {}

  /// A parameter may be used before the node that settles its shape, so this goes on while it gets anywhere.
  void run(std::vector<std::vector<int>> groups) {
    const auto done = [&](const std::vector<int>& group) {
      const bool is_loop = group.size() > 1 || std::ranges::count(nodes_[group[0]].inputs, group[0]) != 0;
      return is_loop ? infer_loop(group) : infer_node(group[0]);
    };
    for (size_t before = 0; before != groups.size();) {
      before = groups.size();
      std::vector<std::vector<int>> waiting;
      for (std::vector<int>& group : groups) {
        if (!done(group)) waiting.push_back(std::move(group));
      }
      groups = std::move(waiting);
    }
  }

  std::vector<std::optional<Ints>> shapes() const { return shapes_of(translator_.variables); }

 private:
  /// What one round through a loop has found, given the shapes of its states.
  struct Guess {
    std::map<int, Variable> members;
    std::map<int, Ints> parameters;
    std::optional<std::pair<int, Error>> fault;
  };

  Variable fixed(const Ints& shape) const { return {input({dtype_, row_major(shape)})}; }
  Variable step(const Shape& sample) const {
    return {input({dtype_, Shape{Dim::symbol("rows")} + sample}), Axes::step};
  }

  bool is_open_parameter(int node) const {
    return nodes_[node].operation == "Parameter" && is_open(nodes_[node].attributes.ints_or("shape", {}));
  }

  Variable stand_in_for_input(const NetworkNode& node) {
    const Attributes& attributes = node.attributes;
    Shape sample;
    for (const int64_t size : attributes.ints("shape"))
      sample.insert(sample.begin(), size > 0 ? Dim(size) : Dim::symbol(translator_.new_symbol()));
    const Dim batch = Dim::symbol("batch");
    const DType dtype = is_real(attributes.dtype("dtype")) ? dtype_ : attributes.dtype("dtype");
    if (!attributes.has("axis") && !attributes.flag("batch")) return {input({dtype, sample})};
    if (!attributes.has("axis")) return {input({dtype, Shape{batch} + sample}), Axes::batch};
    SequenceAxis& axis = axes_[attributes.text("axis")];
    if (!axis.offsets) axis = {host_input({DType::i64, {batch + 1}}), Dim::symbol(translator_.new_symbol())};
    return Variable::of({input({dtype, Shape{axis.frames} + sample}), axis});
  }

  /// Gives a shape to each open parameter among the operands that the others settle, and adds it to `settled`.
  void complete(const NetworkNode& node, Variables& operands, std::map<int, Ints>& settled) const {
    for (size_t i = 0; i < operands.size(); ++i) {
      const int operand = node.inputs[i];
      if (!is_open_parameter(operand)) continue;
      if (!settled.contains(operand)) {
        const auto shape = complete_shape(nodes_[operand].attributes.ints("shape"), node, i, shapes_of(operands));
        if (!shape) continue;
        settled[operand] = *shape;
      }
      operands[i] = fixed(settled[operand]);
    }
  }

  void commit(const std::map<int, Ints>& parameters) {
    for (const auto& [node, shape] : parameters) {
      nodes_[node].attributes.set("shape", shape);
      translator_.variables[node] = fixed(shape);
    }
  }

  Variable translate(const NetworkNode& node, const Variables& operands) {
    if (node.operation == "Input") return stand_in_for_input(node);
    if (node.operation == "Parameter" && !node.attributes.has("value")) return fixed(node.attributes.ints("shape"));
    // The trainer replaces these with parameters, once it has seen the data.
    if (node.operation == "Mean" || node.operation == "InvStdDev") return {input({dtype_, operands.at(0).sample()})};
    try {
      return translator_.translate(node, operands);
    } catch (const Error& error) {
      std::vector<std::string> shapes;
      for (const std::optional<Ints>& shape : shapes_of(operands)) shapes.push_back(shape ? shown_shape(*shape) : "?");
      throw Error(error.kind(), format("{}; the operands' dimensions are {}", error.what(), join(shapes)));
    }
  }

  /// False if it has to wait for an operand.
  bool infer_node(int index) {
    if (is_open_parameter(index)) return false;
    if (is_known(translator_.variables[index])) return true;
    const NetworkNode& node = nodes_[index];
    Variables operands;
    for (const int operand : node.inputs) operands.push_back(translator_.variables[operand]);
    try {
      std::map<int, Ints> settled;
      complete(node, operands, settled);
      commit(settled);
      if (!std::ranges::all_of(operands, is_known)) return false;
      translator_.variables[index] = translate(node, operands);
    } catch (const Error& error) {
      report_(index, error);
    }
    return true;
  }

  Variables operands_in_loop(const NetworkNode& node, const Guess& guess) const {
    Variables operands;
    for (const int operand : node.inputs) {
      const Variable& outer = translator_.variables[operand];
      const auto member = guess.members.find(operand);
      operands.push_back(member != guess.members.end() ? member->second
                         : outer.axes == Axes::none    ? outer
                                                       : step(outer.sample()));
    }
    return operands;
  }

  /// What can be said of a result while an operand is missing or wrong.
  Variable partial_result(const NetworkNode& node, Variables operands) const {
    if (node.operation == "Times" && is_known(operands[0]) && operands[0].axes == Axes::none) {
      const int64_t outputs = std::clamp<int64_t>(node.attributes.integer_or("outputRank", 1), 0, operands[0].rank());
      return step(axes_of(operands[0].sample(), operands[0].rank() - outputs));
    }
    if (node.operation == "Times" && is_open_parameter(node.inputs[0]) && !is_known(operands[0])) {
      const int64_t rows = nodes_[node.inputs[0]].attributes.ints("shape")[0];
      if (rows != 0) return step({rows});
    }
    std::erase_if(operands, std::not_fn(is_known));
    if (!scalar_function_of(node.operation) || operands.empty()) return {};
    const auto size = [](const Variable& operand) { return element_count(shape_of(operand).value_or(Ints{})); };
    return step(std::ranges::max(operands, {}, size).sample());
  }

  void guess_member(int index, Guess& guess) {
    const NetworkNode& node = nodes_[index];
    Variables operands = operands_in_loop(node, guess);
    try {
      complete(node, operands, guess.parameters);
      if (std::ranges::all_of(operands, is_known)) {
        guess.members[index] = step(translate(node, operands).sample());
        return;
      }
    } catch (const Error& error) {
      if (!guess.fault) guess.fault.emplace(index, error);
    }
    guess.members[index] = partial_result(node, operands);
  }

  /// The members that are not delays, each after those that it reads. It lacks any that form a cycle of their own.
  std::vector<int> steps_in_order(const std::set<int>& members) const {
    std::map<int, int> waiting;
    std::multimap<int, int> readers;
    std::vector<int> order;
    for (const int member : members) {
      if (is_delay(nodes_[member])) continue;
      for (const int operand : nodes_[member].inputs) {
        if (!members.contains(operand) || is_delay(nodes_[operand])) continue;
        ++waiting[member];
        readers.emplace(operand, member);
      }
      if (waiting[member] == 0) order.push_back(member);
    }
    for (size_t next = 0; next < order.size(); ++next) {
      for (auto [reader, end] = readers.equal_range(order[next]); reader != end; ++reader) {
        if (--waiting[reader->second] == 0) order.push_back(reader->second);
      }
    }
    return order;
  }

  /// Goes round until the states keep their shapes. Parameters are inferred afresh in each round, because an early
  /// round sees states that are too small.
  Guess settle(const std::set<int>& members, std::map<int, Shape>& states) {
    const std::vector<int> steps = steps_in_order(members);
    for (size_t round = 0;; ++round) {
      Guess guess;
      for (const auto& [delay, sample] : states) guess.members[delay] = step(sample);
      for (const int member : steps) guess_member(member, guess);
      std::optional<int> changed;
      for (auto& [delay, sample] : states) {
        Variables operands = operands_in_loop(nodes_[delay], guess);
        if (!is_known(operands[0])) continue;
        complete(nodes_[delay], operands, guess.parameters);
        const bool initial_is_wider =
            is_known(operands[1]) && product(operands[0].sample()) == 1 && product(operands[1].sample()) != 1;
        const Shape next = operands[initial_is_wider ? 1 : 0].sample();
        if (std::exchange(sample, next) != next) changed = delay;
      }
      if (changed && round > 2 * states.size() + 4 && !guess.fault)
        guess.fault.emplace(*changed, Error(Error::Kind::invalid, "the shape of this state changes at every step"));
      if (!changed || round > 2 * states.size() + 4) return guess;
    }
  }

  bool infer_loop(const std::vector<int>& group) {
    const std::set<int> members(group.begin(), group.end());
    const auto is_ready = [&](int node) {
      return members.contains(node) || is_known(translator_.variables[node]) || is_open_parameter(node);
    };
    std::map<int, Shape> states;
    for (const int member : group) {
      const NetworkNode& node = nodes_[member];
      if (!std::ranges::all_of(node.inputs, is_ready)) return false;
      if (!is_delay(node) || node.inputs.size() != 2) continue;
      const bool has_hint = node.shape_hint && std::ranges::all_of(*node.shape_hint, [](int64_t n) { return n > 0; });
      const Variable& initial = translator_.variables[node.inputs[1]];
      const bool initial_tells = is_known(initial) && product(initial.sample()) != 1;
      states[member] = has_hint ? row_major(*node.shape_hint) : initial_tells ? initial.sample() : Shape{1};
    }
    const Guess guess = settle(members, states);
    if (guess.fault) {
      report_(guess.fault->first, guess.fault->second);
      return true;
    }
    commit(guess.parameters);
    for (const int member : group) {
      if (std::ranges::any_of(nodes_[member].inputs, [&](int node) { return is_open_parameter(node); })) return false;
    }
    for (const auto& [delay, sample] : states) nodes_[delay].shape_hint = shape_of(step(sample));
    try {
      translate_recurrence(translator_, group);
    } catch (const Error& error) {
      report_(states.empty() ? group[0] : states.begin()->first, error);
    }
    return true;
  }

  std::vector<NetworkNode>& nodes_;
  Translator translator_;
  DType dtype_;
  const Report& report_;
  std::map<std::string, SequenceAxis> axes_;
};

}  // namespace

bool is_delay(const NetworkNode& node) { return node.operation == "PastValue" || node.operation == "FutureValue"; }

std::vector<std::optional<Ints>> infer_shapes(Network& network, const std::vector<int>& outputs, DType dtype,
                                              const Report& report) {
  Inference inference(network, dtype, report);
  inference.run(strongly_connected_groups(network, outputs));
  return inference.shapes();
}

}  // namespace cntk
