// If, Loop and Scan.
#include <algorithm>
#include <array>
#include <functional>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/import.h"
#include "formats/onnx/known_values.h"
#include "formats/onnx/row_scan.h"
#include "formats/onnx/tensor_lists.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/measuring.h"

namespace cntk::onnx {
namespace {

Values joined(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value as_condition(const Value& x) { return reshape(cast(x, DType::boolean), {}); }

/// How a value crosses the edge of a body: a tensor as it is, and a list packed, or not at all if it never has an item.
struct Crossing {
  explicit Crossing(const Value& value) : is_list(onnx::is_list(value)) {
    if (is_list) items = ItemType::of(value);
  }

  /// Makes room for another list's items. Returns whether that changed anything.
  bool include(const Value& value) {
    if (onnx::is_list(value) != is_list)
      refuse("a value that is a sequence at times, and a tensor at others, is not supported");
    const std::optional<ItemType> others = is_list ? ItemType::of(value) : std::nullopt;
    if (!others) return false;
    ItemType joined = items.value_or(*others);
    joined.include(*others);
    return std::exchange(items, joined) != joined;
  }

  bool is_list;
  std::optional<ItemType> items;
};
using Crossings = std::vector<Crossing>;

Crossings crossings_of(const Values& values) { return {values.begin(), values.end()}; }

/// Values after those that have a crossing are tensors.
Values to_tensors(const Crossings& crossings, const Values& values) {
  Values tensors;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_list(values[i])) {
      tensors.push_back(values[i]);
    } else if (i >= crossings.size()) {
      fail("a sequence can't be stacked");
    } else if (const std::optional<ItemType>& items = crossings[i].items) {
      const PackedList packed = PackedList::of(values[i], *items);
      tensors.insert(tensors.end(), {packed.values, packed.extents});
    }
  }
  return tensors;
}

Values from_tensors(const Crossings& crossings, const Values& tensors) {
  Values values;
  auto next = tensors.begin();
  for (const auto& [is_list, items] : crossings) {
    values.push_back(!is_list ? next[0] : items ? PackedList{*items, next[0], next[1]}.list() : list_of({}));
    next += !is_list ? 1 : items ? 2 : 0;
  }
  return joined(values, {next, tensors.end()});
}

Graph closed(const Values& inputs, const Values& outputs, const Body& body) {
  Graph graph{inputs, outputs};
  keep_measurements(graph, body.measuring);
  return graph;
}

/// Empty if the branch makes no sense at these sizes, which is no fault while it is not taken.
std::optional<Body> read_branch(const ImportContext& context, std::string_view name, Captures& captures) {
  try {
    return context.read_body(name, {}, captures);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid) throw;
    return std::nullopt;
  }
}

/// Whether the two can be one value, whose sizes are measured.
bool are_alike(const Value& a, const Value& b) {
  if (is_nothing(a) || is_nothing(b) || is_list(a) != is_list(b)) return false;
  if (!is_list(a)) return a.dtype() == b.dtype() && a.rank() == b.rank();
  const std::optional<ItemType> first = ItemType::of(a);
  const std::optional<ItemType> second = ItemType::of(b);
  return first && second ? first->shape.size() == second->shape.size() : first || second;
}

/// Only one branch is in the graph if the condition is known on loading, or if the rest of the graph turns on it.
Values choose(const ImportContext& context) {
  const Value condition = as_condition(context[0]);
  const auto taken = [&](bool holds) { return context.inline_body(holds ? "then_branch" : "else_branch", {}); };
  if (const Tensor* known = context.fixed(condition)) return taken(known->at(0) != 0);
  Captures captures;
  const std::optional<Body> then = read_branch(context, "then_branch", captures);
  const std::optional<Body> otherwise = read_branch(context, "else_branch", captures);
  if (then && otherwise && then->results.size() != otherwise->results.size())
    fail("the branches differ in their number of outputs");
  if (!then || !otherwise || !std::ranges::equal(then->results, otherwise->results, are_alike)) {
    return taken(
        !Assumptions::current().is_zero(context.size(condition), !then && otherwise, "an If takes its else branch"));
  }
  Crossings crossings = crossings_of(then->results);
  for (size_t i = 0; i < crossings.size(); ++i) crossings[i].include(otherwise->results[i]);
  const Values first = to_tensors(crossings, then->results);
  const Values results = branch(condition, captures.outer, closed(captures.inner, first, *then),
                                closed(captures.inner, to_tensors(crossings, otherwise->results), *otherwise),
                                first.size(), context.new_symbol());
  context.keep(results[0]);
  return from_tensors(crossings, results);
}

/// Reads one step of a loop, from its number and what is carried. Its results are whether to go on, what is carried,
/// and what is stacked.
using LoopBody = std::function<Body(const Value& number, const Values& carried, Captures& captures)>;

/// Gives a symbol of its own to each size of a carried value that a step changes. Returns whether any is new.
bool open_changed_sizes(Type& carried, const Type& next, const std::string& loop_name, size_t position) {
  if (next.dtype != carried.dtype || next.shape.size() != carried.shape.size())
    refuse("a step turns {} into {}, which is not supported", to_string(carried), to_string(next));
  bool has_opened = false;
  for (size_t axis = 0; axis < next.shape.size(); ++axis) {
    if (next.shape[axis] == carried.shape[axis]) continue;
    const Dim open = varying_size(loop_name, position, axis);
    has_opened |= std::exchange(carried.shape[axis], open) != open;
  }
  return has_opened;
}

/// What is carried, and then the stacks. The step is read again until every size that it changes is open.
Values repeat(const ImportContext& context, const Value& most_steps, const Value& begins, Values initial,
              const LoopBody& step) {
  const std::string name = context.new_symbol();
  initial.insert(initial.begin(), size_value(0));
  Crossings crossings = crossings_of(initial);
  Types types;
  while (true) {
    const Values operands = to_tensors(crossings, initial);
    for (size_t i = types.size(); i < operands.size(); ++i) types.push_back(operands[i].type());
    Values inputs;
    for (const Type& type : types) inputs.push_back(input(type));
    const Values carried = from_tensors(crossings, inputs);
    Captures captures;
    const Body body = step(inputs[0], {carried.begin() + 1, carried.end()}, captures);
    if (body.results.size() < initial.size()) fail("the body has too few outputs");
    Values next = body.results;
    next[0] = inputs[0] + 1;

    bool has_settled = true;
    for (size_t i = 0; i < initial.size(); ++i) has_settled &= !crossings[i].include(next[i]);
    if (!has_settled) {
      types.clear();
      continue;
    }
    next = to_tensors(crossings, next);
    for (size_t i = 0; i < types.size(); ++i) has_settled &= !open_changed_sizes(types[i], next[i].type(), name, i);
    if (!has_settled) continue;

    const Values outputs = joined({as_condition(body.results[0])}, next);
    const Values results =
        loop(most_steps, begins, joined(operands, captures.outer),
             closed(joined(inputs, captures.inner), outputs, body), types.size(), next.size() - types.size(), name);
    context.keep(results[0]);
    const Values whole = from_tensors(crossings, results);
    return {whole.begin() + 1, whole.end()};
  }
}

Values while_loop(const ImportContext& context) {
  const Value yes = scalar(DType::boolean, 1);
  Values initial;
  for (size_t i = 2; i < context.inputs.size(); ++i) initial.push_back(context[i]);
  const Value most_steps = context.given(0) ? reshape(as_index(context[0]), {}) : size_value(INT64_MAX);
  return repeat(context, most_steps, context.given(1) ? as_condition(context[1]) : yes, initial,
                [&](const Value& number, const Values& carried, Captures& captures) {
                  return context.read_body("body", joined({number, yes}, carried), captures, number);
                });
}

/// The entry of a list attribute for one input or output, or 0.
int entry_for(const ImportContext& context, std::string_view name, size_t position) {
  const Ints all = context.ints(name);
  return position < all.size() ? static_cast<int>(all[position]) : 0;
}

/// The states, and then what is scanned along its first axis.
Values scan_rows(const ImportContext& context, const Values& operands, size_t states) {
  const Dim& length = operands.at(states).dim(0);
  if (Values results = scan_by_rows(context, operands, states); !results.empty()) return results;
  const auto step = [&](const Value& number, const Values& carried, Captures& captures) {
    Values arguments = carried;
    for (const Value& rows : std::span(operands).subspan(states)) {
      expect_shape(rows.type(), with_axis(rows.shape(), 0, length), "each scanned input");
      captures.outer.push_back(rows);
      captures.inner.push_back(input(rows.type()));
      arguments.push_back(gather(captures.inner.back(), checked_index(number, rows.dim(0), false)));
    }
    Body body = context.read_body("body", arguments, captures, number);
    body.results.insert(body.results.begin(), scalar(DType::boolean, 1));
    return body;
  };
  Values results = repeat(context, size_value(length), scalar(DType::boolean, 1),
                          {operands.begin(), operands.begin() + static_cast<ptrdiff_t>(states)}, step);
  for (Value& stacked : std::span(results).subspan(states))
    stacked = reshape(stacked, with_axis(stacked.shape(), 0, length));
  return results;
}

/// In opset 8 everything has a batch axis, and the first input gives the length of each sample.
Values scan_samples(const ImportContext& context, size_t states) {
  Values operands;
  for (size_t i = 1; i < context.inputs.size(); ++i) operands.push_back(context[i]);
  const Dim& time = operands.at(states).dim(1);
  std::vector<Values> samples(context.output_count());
  for (int64_t sample = 0; sample < operands[states].dim(0).constant(); ++sample) {
    const Dim length = context.given(0) ? context.size(element(context[0], sample)) : time;
    Values own;
    for (const Value& operand : operands) own.push_back(item(operand, 0, sample));
    for (size_t i = states; i < own.size(); ++i) {
      own[i] = slice(own[i], 0, 0, length);
      if (entry_for(context, "directions", i - states) != 0) own[i] = flip(own[i], 0);
    }
    const Values results = scan_rows(context, own, states);
    samples.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      samples[i].push_back(i < states || length == time ? results[i] : gather(results[i], iota(time)));
  }
  Values results;
  for (const Values& items : samples) results.push_back(stack(items, 0));
  return results;
}

Values scan_tensors(const ImportContext& context) {
  const int64_t scanned = context.attributes.integer("num_scan_inputs");
  const int64_t count = std::ssize(context.inputs) - (context.opset < 9 ? 1 : 0);
  if (scanned < 1 || scanned > count) fail("{} of {} inputs can't be scanned", scanned, count);
  const size_t states = count - scanned;
  if (context.opset < 9) return scan_samples(context, states);
  Values operands;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    Value& x = operands.emplace_back(context[i]);
    if (i >= states) x = move_axis(x, entry_for(context, "scan_input_axes", i - states), 0);
    if (i >= states && entry_for(context, "scan_input_directions", i - states) != 0) x = flip(x, 0);
  }
  Values results = scan_rows(context, operands, states);
  for (size_t i = states; i < results.size(); ++i) {
    if (entry_for(context, "scan_output_directions", i - states) != 0) results[i] = flip(results[i], 0);
    results[i] = move_axis(results[i], 0, entry_for(context, "scan_output_axes", i - states));
  }
  return results;
}

constexpr auto kImports = std::to_array<Import>({
    {"If", choose, "then_branch else_branch"},
    {"Loop", while_loop, "body"},
    {"Scan", scan_tensors,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
});

}  // namespace

std::span<const Import> control_imports() { return kImports; }

}  // namespace cntk::onnx
