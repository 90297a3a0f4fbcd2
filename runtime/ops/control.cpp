#include "ops/control.h"

#include <algorithm>

#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/checks.h"
#include "ops/measuring.h"

namespace cntk {
namespace {

bool is_own(const Dim& dim, std::string_view name) {
  return dim.is_symbol() && measurement_of(dim.to_string()) == name;
}

/// The symbols that a body needs from outside it.
std::vector<std::string> outer_symbols(const Graph& body, const std::string& name) {
  std::vector<std::string> symbols;
  std::vector<std::string> measured{name};
  for (const NodePtr& node : sorted_nodes(body.outputs)) {
    collect_symbols(*node, symbols);
    if (node->attributes().has("measured")) measured.push_back(node->attributes().text("measured"));
  }
  std::erase_if(symbols,
                [&](const std::string& symbol) { return std::ranges::count(measured, measurement_of(symbol)) != 0; });
  return symbols;
}

bool mentions_only(const Dim& dim, const std::vector<std::string>& known) {
  std::vector<std::string> symbols = known;
  dim.collect_symbols(symbols);
  return symbols.size() == known.size();
}

/// "shapes" holds the results' shapes, end to end; "sizes", the symbols that the bodies take from outside.
Attributes control_attributes(const std::string& name, const Graph& body, const std::vector<Shape>& shapes,
                              const std::vector<std::string>& outer) {
  Ints ranks;
  Shape all;
  for (const Shape& shape : shapes) {
    ranks.push_back(std::ssize(shape));
    all = all + shape;
  }
  Shape sizes;
  for (const std::string& symbol : outer) sizes.push_back(Dim::symbol(symbol));
  return {{"body", std::make_shared<const Graph>(body)},
          {"measured", name},
          {"ranks", ranks},
          {"shapes", all},
          {"sizes", sizes}};
}

template <size_t Steering>
Types infer_control(const Attributes& attributes, const Types& inputs) {
  const Graph& body = attributes.graph("body");
  expect_inputs(inputs, Steering + body.inputs.size());
  for (const Type& steering : std::span(inputs).first(Steering)) expect_rank(steering, 0, "a condition or count");
  Types types;
  size_t first = 0;
  const Ints& ranks = attributes.ints("ranks");
  if (ranks.empty() || body.outputs.size() < ranks.size() + Steering - 1) fail("the body has too few outputs");
  for (const int64_t rank : ranks) {
    types.push_back({computed_as(body.outputs[body.outputs.size() - ranks.size() + types.size()].dtype()),
                     axes_of(attributes.shape("shapes"), first, first + rank)});
    first += rank;
  }
  return types;
}

}  // namespace

const Operation op::branch{.name = "If",
                           .summary = "Runs one of two bodies",
                           .attributes = "body otherwise measured ranks shapes sizes",
                           .infer = infer_control<1>};

const Operation op::loop{.name = "Loop",
                         .summary = "Runs a body until it says to stop; what it carries may change in size",
                         .attributes = "body carried measured ranks shapes sizes",
                         .infer = infer_control<2>};

bool is_control(const Node& node) { return node.is(op::branch) || node.is(op::loop); }

size_t steering_inputs(const Node& node) { return node.is(op::loop) ? 2 : 1; }

size_t first_result(const Node& node, const Graph& body) { return body.outputs.size() - node.types().size(); }

Dim varying_size(const std::string& name, size_t carried, size_t axis) {
  return Dim::symbol(format("{}#{}.{}", name, carried, axis));
}

Values branch(const Value& condition, const Values& operands, const Graph& body, const Graph& otherwise, size_t results,
              const std::string& name) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < results; ++i) {
    const Type& first = body.outputs.at(body.outputs.size() - results + i).type();
    const Type& second = otherwise.outputs.at(otherwise.outputs.size() - results + i).type();
    if (first.dtype != second.dtype || first.shape.size() != second.shape.size())
      refuse("one branch gives {} and the other {}, which is not supported", to_string(first), to_string(second));
    Shape& shape = shapes.emplace_back(first.shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != second.shape[axis]) shape[axis] = varying_size(name, i, axis);
    }
  }
  Graph both = body;
  both.outputs.insert(both.outputs.end(), otherwise.outputs.begin(), otherwise.outputs.end());
  Values inputs{condition};
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return apply_all(op::branch, inputs,
                   control_attributes(name, body, shapes, outer_symbols(both, name))
                       .with("otherwise", std::make_shared<const Graph>(otherwise)));
}

Values loop(const Value& most_steps, const Value& begins, const Values& operands, const Graph& body, size_t carried,
            size_t stacked, const std::string& name) {
  const std::vector<std::string> outer = outer_symbols(body, name);
  std::vector<Shape> shapes;
  for (size_t i = 0; i < carried + stacked; ++i) {
    if (i < carried) {
      shapes.push_back(body.inputs.at(i).shape());
      continue;
    }
    const Value& emitted = body.outputs.at(body.outputs.size() - carried - stacked + i);
    Shape& shape = shapes.emplace_back(Shape{Dim::symbol(name + "#steps")} + emitted.shape());
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      if (!mentions_only(shape[axis], outer)) shape[axis] = varying_size(name, i, axis);
    }
  }
  Values inputs{most_steps, begins};
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return apply_all(op::loop, inputs,
                   control_attributes(name, body, shapes, outer).with("carried", static_cast<int64_t>(carried)));
}

void take_sizes(const Node& node, std::span<const Dim> shape, const Extents& found, Sizes& sizes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_own(shape[axis], node.attributes().text("measured"))) sizes.set(shape[axis].to_string(), found.at(axis));
  }
  if (const Extents expected = evaluate(shape, sizes); expected != found)
    fail("the body gives the shape {}, but {} is expected", to_string(found), to_string(expected));
}

void take_stack_sizes(const Node& node, size_t output, int64_t steps, const Extents& found, Sizes& sizes) {
  const Shape& shape = node.types()[output].shape;
  sizes.set(shape[0].to_string(), steps);
  const std::span item = std::span(shape).subspan(1);
  if (steps == 0) {
    for (const Dim& dim : item) {
      if (is_own(dim, node.attributes().text("measured"))) sizes.set(dim.to_string(), 0);
    }
  } else if (steps == 1) {
    take_sizes(node, item, found, sizes);
  } else if (const Extents first = evaluate(item, sizes); first != found) {
    fail("step {} gives the shape {}, which can't be stacked on {}", steps, to_string(found), to_string(first));
  }
}

void for_each_control_body(Graph& graph, const std::function<void(Graph&)>& pass) {
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    if (!is_control(*node)) return {};
    Attributes attributes = node->attributes();
    for (const char* name : {"body", "otherwise"}) {
      if (!attributes.has(name)) continue;
      Graph body = attributes.graph(name);
      for_each_control_body(body, pass);
      pass(body);
      attributes.set(name, std::make_shared<const Graph>(std::move(body)));
    }
    return apply_all(node->operation(), node->inputs(), std::move(attributes));
  });
}

}  // namespace cntk
