#include "exec/control_runner.h"

#include "base/budget.h"
#include "ops/control.h"
#include "ops/leaves.h"

namespace cntk {

ControlRunner::ControlRunner(const Program::Step& step, Stream& stream)
    : node_(*step.node), stream_(stream), results_(node_.types().size()) {
  for (const Program* body : {step.body.get(), step.otherwise.get()}) {
    if (body != nullptr) bodies_.push_back(std::make_unique<Executor>(*body, stream));
  }
}

void ControlRunner::run(const Buffers& buffers, Sizes& sizes) {
  node_.is(op::loop) ? run_loop(buffers, sizes) : run_branch(buffers, sizes);
}

void ControlRunner::run_branch(const Buffers& buffers, Sizes& sizes) {
  const bool holds = *buffers.in<uint8_t>(0) != 0;
  const Graph& graph = node_.attributes().graph(holds ? "body" : "otherwise");
  Executor& body = *bodies_[holds ? 0 : 1];
  for (size_t i = 0; i < graph.inputs.size(); ++i) body.set_input(i, buffers.in(1 + i));
  body.run(sizes);
  const size_t first = first_result(node_, graph);
  for (size_t i = 0; i < results_.size(); ++i) {
    const Extents extents = evaluate(graph.outputs[first + i].shape(), sizes);
    take_sizes(node_, node_.types()[i].shape, extents, sizes);
    results_[i].address = body.output(first + i);
    results_[i].bytes = element_count(extents) * size_of(node_.types()[i].dtype);
  }
}

void ControlRunner::run_loop(const Buffers& buffers, Sizes& sizes) {
  const Graph& graph = node_.attributes().graph("body");
  const size_t carried = node_.attributes().integer("carried");
  const size_t first = steering_inputs(node_);
  Executor& body = *bodies_[0];
  for (size_t i = carried; i < graph.inputs.size(); ++i) body.set_input(i, buffers.in(first + i));

  std::vector<Extents> found(results_.size());
  const auto bytes_of = [&](size_t i) { return element_count(found[i]) * size_of(node_.types()[i].dtype); };
  for (size_t i = 0; i < results_.size(); ++i) {
    if (i < carried) found[i] = evaluate(node_.input(first + i).shape(), sizes);
    results_[i].address = i < carried ? buffers.in(first + i) : nullptr;
    results_[i].bytes = i < carried ? bytes_of(i) : 0;
  }
  bool is_running = *buffers.in<uint8_t>(1) != 0;
  for (int64_t steps = 0;; ++steps) {
    for (size_t i = 0; i < carried; ++i) take_sizes(node_, node_.types()[i].shape, found[i], sizes);
    for (size_t i = carried; i < results_.size(); ++i) take_stack_sizes(node_, i, steps, found[i], sizes);
    if (!is_running || steps >= *buffers.in<int64_t>(0)) return;

    Budget::spend(Resource::loop_steps, 1);
    for (size_t i = 0; i < carried; ++i) body.set_input(i, results_[i].address);
    body.run(sizes);
    for (size_t i = 0; i < results_.size(); ++i) {
      found[i] = evaluate(graph.outputs[first_result(node_, graph) + i].shape(), sizes);
      Result& result = results_[i];
      if (i < carried) {
        std::swap(result.memory[0], result.memory[1]);
        result.bytes = 0;
      }
      append(result, body.output(first_result(node_, graph) + i), bytes_of(i));
    }
    is_running = goes_on(graph);
  }
}

void ControlRunner::append(Result& stack, const void* address, size_t bytes) {
  if (stack.bytes + bytes > stack.memory[0].capacity()) {
    if (stack.bytes > 0) std::swap(stack.memory[0], stack.memory[1]);
    stack.memory[0].reserve(2 * stack.bytes + bytes, Place::device, stream_);
    if (stack.bytes > 0) stream_.copy(stack.memory[0].data(), stack.address, stack.bytes);
  }
  if (bytes > 0) stream_.copy(stack.memory[0].data() + stack.bytes, address, bytes);
  stack.address = stack.memory[0].data();
  stack.bytes += bytes;
}

bool ControlRunner::goes_on(const Graph& body) {
  const size_t position = first_result(node_, body) - 1;
  if (const Tensor* always = constant_of(body.outputs[position])) return always->at(0) != 0;
  uint8_t flag = 0;
  stream_.copy(&flag, bodies_[0]->output(position), sizeof flag);
  stream_.synchronize();
  return flag != 0;
}

void ControlRunner::deliver(const Buffers& buffers) const {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (results_[i].bytes > 0) stream_.copy(buffers.out(i), results_[i].address, results_[i].bytes);
  }
}

size_t ControlRunner::arena_bytes() const {
  size_t bytes = 0;
  for (const auto& body : bodies_) bytes += body->arena_bytes();
  for (const Result& result : results_) bytes += result.memory[0].capacity() + result.memory[1].capacity();
  return bytes;
}

}  // namespace cntk
