// The gradient of a custom operation is a call of its own backward(). A Custom node that is to be differentiated first
// becomes a CustomForward, whose last result is the address of the state that it has left.

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <thread>

#include "autodiff/rules.h"
#include "base/error.h"
#include "base/subnormals.h"
#include "ops/custom.h"

namespace cntk::autodiff {
namespace {

/// An operation, with the states of its latest calls. A state lasts until the same node runs again on the same thread,
/// so it does not matter how often it is read, or whether a run ends early.
class Remembering final : public CustomOperation {
 public:
  explicit Remembering(CustomOperationPtr code) : code_(std::move(code)) {}

  bool has_gradient() const override { return code_->has_gradient(); }
  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const override {
    return code_->infer(operands);
  }
  State forward(CustomTensors operands, CustomTensors results, bool for_gradient) const override {
    return code_->forward(operands, results, for_gradient);
  }
  void backward(const State& state, CustomTensors operands, CustomTensors results, CustomTensors result_gradients,
                CustomTensors operand_gradients) const override {
    code_->backward(state, operands, results, result_gradients, operand_gradients);
  }

  State& state_of(const Node& node) const {
    const std::scoped_lock lock(mutex_);
    return states_[{&node, std::this_thread::get_id()}];
  }

 private:
  CustomOperationPtr code_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const Node*, std::thread::id>, State> states_;
};

using StateAddress = const CustomOperation::State*;

Types infer_forward(const Attributes& attributes, const Types& inputs) {
  Types results = op::custom.infer(attributes, inputs);
  results.push_back({DType::i64, {}});
  return results;
}

void run_forward(const Call& call, const Buffers& buffers) {
  const auto& code = dynamic_cast<const Remembering&>(*call.attributes().code("code"));
  const CustomCall tensors(call, buffers, buffers.input_count);
  CustomOperation::State& state = code.state_of(*call.node);
  const CallersFloatMode mode;
  state = code.forward(tensors.operands, tensors.results, true);
  *buffers.out<StateAddress>(tensors.results.size()) = &state;
}

Types infer_backward(const Attributes& attributes, const Types& inputs) {
  Types gradients;
  for (const int64_t operand : attributes.ints("wanted")) gradients.push_back(inputs.at(operand));
  return gradients;
}

/// The inputs are those of the CustomForward, its results, their gradients, and the state.
void run_backward(const Call& call, const Buffers& buffers) {
  const size_t count = call.attributes().ints("ranks").size();
  const size_t state = buffers.input_count - 1;
  const CustomCall tensors(call, buffers, state - 2 * count);
  std::vector<CustomTensor> gradients = tensors.operands;
  for (CustomTensor& gradient : gradients) gradient.values = nullptr;
  const Ints& wanted = call.attributes().ints("wanted");
  for (size_t i = 0; i < wanted.size(); ++i) {
    gradients[wanted[i]].values = buffers.out(i);
    std::fill_n(buffers.out<char>(i), element_count(call.out[i]) * size_of(call.output_type(i)), 0);
  }
  const CallersFloatMode mode;
  call.attributes().code("code")->backward(**buffers.in<StateAddress>(state), tensors.operands, tensors.results,
                                           CustomCall(call, buffers, state - count).results, gradients);
}

const Operation kForward{.name = "CustomForward",
                         .summary = "A custom operation that leaves a state for its gradient",
                         .attributes = "code layouts result_layouts rows_of ranks samples",
                         .infer = infer_forward,
                         .host = run_forward};
const Operation kBackward{.name = "CustomBackward",
                          .summary = "The gradient of a custom operation",
                          .attributes = "code layouts result_layouts rows_of ranks samples wanted",
                          .infer = infer_backward,
                          .host = run_backward};

Values custom(const Backward& b) {
  if (!b.attributes().code("code")->has_gradient()) refuse("this custom operation has no gradient");
  const auto count = static_cast<int>(b.attributes().ints("ranks").size());
  Values inputs = b.node->inputs();
  for (int i = 0; i < count; ++i) inputs.push_back(b.result(i));
  for (int i = 0; i < count; ++i) inputs.push_back(b.gradient(i));
  inputs.push_back(b.result(count));
  Ints wanted;
  for (int64_t i = 0; i < std::ssize(b.wanted); ++i) {
    if (b.wanted[i]) wanted.push_back(i);
  }
  const Values found = apply_all(kBackward, std::move(inputs), b.attributes().with("wanted", wanted));
  Values gradients(b.wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) gradients[wanted[i]] = found[i];
  return gradients;
}

constexpr auto kRules = std::to_array<GradientRule>({{&kForward, custom}});

}  // namespace

std::span<const GradientRule> custom_rules() { return kRules; }

Values leave_state(const Node& node) {
  const CustomOperationPtr code = std::make_shared<const Remembering>(node.attributes().code("code"));
  Values results = apply_all(kForward, node.inputs(), node.attributes().with("code", code));
  results.pop_back();
  return results;
}

}  // namespace cntk::autodiff
