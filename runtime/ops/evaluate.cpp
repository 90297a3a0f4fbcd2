#include "ops/evaluate.h"

#include <algorithm>
#include <cstring>

#include "base/budget.h"
#include "ops/control.h"
#include "ops/leaves.h"
#include "ops/offsets.h"
#include "ops/portable.h"
#include "ops/scan.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

using Tensors = std::vector<Tensor>;

size_t row_bytes(const Tensor& tensor) {
  return element_count(std::span(tensor.extents()).subspan(1)) * size_of(tensor.dtype());
}

Tensor row_of(const Tensor& tensor, int64_t row) {
  Extents extents = tensor.extents();
  extents[0] = 1;
  return Tensor::copy_of(tensor.data<std::byte>() + row * row_bytes(tensor), tensor.dtype(), extents, tensor.dtype());
}

void set_row(const Tensor& tensor, int64_t row, const Tensor& value) {
  std::memcpy(tensor.data<std::byte>() + row * row_bytes(tensor), value.data(), value.bytes());
}

/// A sequence at a time, and a frame at a time.
void run_scan(const Call& call, const Tensors& inputs, const Tensors& outputs) {
  const Scan scan(*call.node);
  const Graph body = scan.body();
  const Offsets offsets{inputs[0].data<int64_t>(), inputs[0].size() - 1};
  const Tensors given(inputs.begin() + Scan::kScheduleInputs, inputs.end());
  const size_t states = scan.states.size();
  Sizes sizes = call.sizes;
  sizes.set(kRows, 1);
  for (int64_t sequence = 0; sequence < offsets.count; ++sequence) {
    Tensors step = given;
    for (size_t i = 0; i < states; ++i) step[i] = row_of(given[i], sequence);
    for (int64_t t = 0; t < offsets.length(sequence); ++t) {
      const int64_t frame = offsets.frame(sequence, t, scan.reverse);
      for (size_t i = states; i < given.size() - scan.fixed.size(); ++i) {
        step[i] = row_of(given[i], i < states + scan.scanned.size() ? frame : sequence);
      }
      const Tensors results = evaluate(body, step, sizes);
      std::copy_n(results.begin(), states, step.begin());
      for (size_t i = states; i < results.size(); ++i) set_row(outputs[i], frame, results[i]);
    }
    for (size_t i = 0; i < states; ++i) set_row(outputs[i], sequence, step[i]);
  }
}

Tensors evaluate_branch(const Node& node, const Tensors& inputs, Sizes& sizes) {
  const Graph& body = node.attributes().graph(inputs[0].at(0) != 0 ? "body" : "otherwise");
  Tensors results = evaluate(body, {inputs.begin() + 1, inputs.end()}, sizes);
  results.erase(results.begin(), results.end() - std::ssize(node.types()));
  for (size_t i = 0; i < results.size(); ++i) take_sizes(node, node.types()[i].shape, results[i].extents(), sizes);
  return results;
}

Tensors evaluate_loop(const Node& node, const Tensors& inputs, Sizes& sizes) {
  const size_t carried = node.attributes().integer("carried");
  const Types& types = node.types();
  Tensors operands(inputs.begin() + 2, inputs.end());
  std::vector<Tensors> steps;
  for (size_t i = carried; i < types.size(); ++i) take_stack_sizes(node, i, 0, {}, sizes);
  for (bool is_running = inputs[1].at(0) != 0;; is_running = steps.back()[0].at(0) != 0) {
    for (size_t i = 0; i < carried; ++i) take_sizes(node, types[i].shape, operands[i].extents(), sizes);
    if (!is_running || std::ssize(steps) >= inputs[0].to_ints()[0]) break;
    Budget::spend(Resource::loop_steps, 1);
    const Tensors outputs = evaluate(node.attributes().graph("body"), operands, sizes);
    const Tensors& step = steps.emplace_back(outputs.end() - 1 - std::ssize(types), outputs.end());
    std::copy_n(step.begin() + 1, carried, operands.begin());
    for (size_t i = carried; i < types.size(); ++i)
      take_stack_sizes(node, i, std::ssize(steps), step[1 + i].extents(), sizes);
  }
  operands.resize(carried);
  for (size_t i = carried; i < types.size(); ++i) {
    const Tensor& stack = operands.emplace_back(types[i].dtype, evaluate(types[i].shape, sizes));
    for (int64_t step = 0; step < std::ssize(steps); ++step) set_row(stack, step, steps[step][1 + i]);
  }
  return operands;
}

Tensors evaluate_decomposition(const Node& node, const Tensors& inputs, const Sizes& sizes) {
  Graph graph;
  for (const Value& operand : node.inputs()) graph.inputs.push_back(input(operand.type()));
  graph.outputs = node.operation().decompose(Node(node.operation(), graph.inputs, node.attributes()));
  return graph.outputs.empty() ? Tensors{} : evaluate(graph, inputs, sizes);
}

/// Whether the map copies the whole of a call's first input, in order, so that the result can share its elements.
bool only_renames(const StridedMap& map, const Tensor& first) {
  const auto is_whole = [&](const View& view) {
    return view.dtype == first.dtype() && view.offset == 0 && view.strides.back() == 1;
  };
  return map.code.is_copy() && map.views.size() == 2 && map.views[0].buffer == 0 && map.size == first.size() &&
         map.size == map.extents.back() && std::ranges::all_of(map.views, is_whole);
}

Tensors evaluate_node(const Node& node, const Tensors& inputs, Sizes& sizes) {
  const Operation& operation = node.operation();
  if (node.is(op::constant)) return {node.attributes().tensor("value")};
  if (node.is(op::branch)) return evaluate_branch(node, inputs, sizes);
  if (node.is(op::loop)) return evaluate_loop(node, inputs, sizes);
  if (operation.decompose != nullptr && !node.is(op::scan)) {
    if (Tensors results = evaluate_decomposition(node, inputs, sizes); !results.empty()) return results;
  }
  std::vector<void*> pointers;
  for (const Tensor& tensor : inputs) pointers.push_back(tensor.data());
  if (node.attributes().has("measured")) {
    sizes.set(node.attributes().text("measured"), operation.measure(node, sizes, {pointers.data(), inputs.size()}));
  }
  const Call call(node, sizes);
  const std::vector<StridedMap> maps =
      operation.maps != nullptr && operation.host == nullptr ? operation.maps(call) : std::vector<StridedMap>{};
  if (maps.size() == 1 && call.out.size() == 1 && !inputs.empty() && only_renames(maps[0], inputs[0]))
    return {inputs[0].reshaped(call.out[0])};
  Tensors outputs;
  for (size_t i = 0; i < call.out.size(); ++i)
    pointers.push_back(outputs.emplace_back(call.output_type(i), call.out[i]).data());
  const Buffers buffers{pointers.data(), inputs.size()};
  if (node.is(op::scan)) {
    run_scan(call, inputs, outputs);
  } else if (operation.host != nullptr) {
    operation.host(call, buffers);
  } else if (operation.maps != nullptr) {
    for (const StridedMap& map : maps) run_map(map, buffers, 0, map.size);
  } else if (operation.portable != nullptr) {
    const PortableKernel kernel = operation.portable(call);
    Budget::spend(Resource::arithmetic, (Dim(kernel.items) * kernel.work_per_item).constant());
    kernel.run(kernel.settings.data(), pointers.data(), 0, kernel.items);
  } else {
    refuse("{} has no reference kernel", operation.name);
  }
  return outputs;
}

}  // namespace

Tensors evaluate(const Graph& graph, const Tensors& inputs, Sizes sizes) {
  ValueMap<Tensor> known;
  for (size_t i = 0; i < graph.inputs.size(); ++i) known.emplace(graph.inputs[i], inputs.at(i));
  const auto tensors_of = [&](const Values& values) {
    Tensors tensors;
    for (const Value& value : values) tensors.push_back(known.at(value));
    return tensors;
  };
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (known.contains({node, 0})) continue;
    const Tensors outputs = evaluate_node(*node, tensors_of(node->inputs()), sizes);
    for (const Value& value : outputs_of(node)) known.emplace(value, outputs[value.index]);
  }
  return tensors_of(graph.outputs);
}

}  // namespace cntk
