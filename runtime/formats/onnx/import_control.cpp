// If, Loop and Scan.
#include <algorithm>
#include <array>
#include <functional>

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

/// Lists cross the edge of a body as stacks.
Value as_tensor(const Value& x) { return is_list(x) ? rows_of(x) : x; }

Graph closed(const Values& inputs, const Body& body) {
  Graph graph{inputs};
  for (const Value& result : body.results) graph.outputs.push_back(as_tensor(result));
  keep_measurements(graph, body.measuring);
  return graph;
}

/// A condition that is known on loading leaves only its branch in the graph.
Values choose(const ImportContext& context) {
  const Value condition = as_condition(context[0]);
  if (const Tensor* known = context.fixed(condition))
    return context.inline_body(known->at(0) != 0 ? "then_branch" : "else_branch", {});
  Captures captures;
  const Body then = context.read_body("then_branch", {}, captures);
  const Body otherwise = context.read_body("else_branch", {}, captures);
  if (then.results.size() != otherwise.results.size()) fail("the branches differ in their number of outputs");
  Values results = branch(condition, captures.outer, closed(captures.inner, then), closed(captures.inner, otherwise),
                          then.results.size(), context.new_symbol());
  context.keep(results[0]);
  for (size_t i = 0; i < results.size(); ++i) {
    if (is_list(then.results[i])) results[i] = list_of_rows(results[i]);
  }
  return results;
}

/// Reads one step of a loop, from its number and what is carried. Its results are whether to go on, what is carried,
/// and what is stacked.
using Step = std::function<Body(const Value& number, const Values& carried, Captures& captures)>;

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

/// What is carried, and then the stacks. The step is read again until every size that it changes has its own symbol.
Values repeat(const ImportContext& context, const Value& most_steps, const Value& begins, Values initial,
              const Step& step) {
  const std::string name = context.new_symbol();
  initial.insert(initial.begin(), size_value(0));
  // An empty list gets the shape of its items from what the step puts into it.
  const auto is_empty = [](const Value& x) { return is_list(x) && !is_stacked(x) && length_of(x) == 0; };
  Types types;
  for (const Value& x : initial) types.push_back(is_empty(x) ? Type{} : as_tensor(x).type());
  while (true) {
    Values inputs;
    Values carried;
    for (size_t i = 0; i < initial.size(); ++i) {
      inputs.push_back(input(types[i]));
      if (i > 0)
        carried.push_back(is_empty(initial[i])  ? initial[i]
                          : is_list(initial[i]) ? list_of_rows(inputs[i])
                                                : inputs[i]);
    }
    Captures captures;
    Body body = step(inputs[0], carried, captures);
    if (body.results.size() < initial.size()) fail("the body has too few outputs");
    body.results[0] = as_condition(body.results[0]);
    body.results.insert(body.results.begin() + 1, inputs[0] + 1);

    bool has_settled = true;
    for (size_t i = 0; i < initial.size(); ++i) {
      const Type next = as_tensor(body.results[1 + i]).type();
      if (is_empty(initial[i])) {
        initial[i] = list_of_rows(expand(scalar(next.dtype, 0), with_axis(next.shape, 0, 0)));
        types[i] = as_tensor(initial[i]).type();
      }
      has_settled &= !open_changed_sizes(types[i], next, name, i);
    }
    if (!has_settled) continue;

    Values operands;
    for (const Value& x : initial) operands.push_back(as_tensor(x));
    Values results =
        loop(most_steps, begins, joined(operands, captures.outer), closed(joined(inputs, captures.inner), body),
             initial.size(), body.results.size() - 1 - initial.size(), name);
    context.keep(results[0]);
    for (size_t i = 0; i < initial.size(); ++i) {
      if (is_list(initial[i])) results[i] = list_of_rows(results[i]);
    }
    return {results.begin() + 1, results.end()};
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
