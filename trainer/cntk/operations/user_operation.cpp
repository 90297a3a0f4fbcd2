#include "operations/user_operation.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"

namespace cntk::operations {
namespace {

using functions::Batch;
using functions::DynamicAxes;
using functions::FunctionPtr;
using functions::VariableList;

UserOperation::Batches copies_of(CustomTensors tensors, const VariableList& variables) {
  UserOperation::Batches copies;
  for (const CustomTensor& tensor : tensors) {
    const bool is_sequence = variables[copies.size()]->type.axes.value_or(DynamicAxes{}).count() == 2;
    Batch& batch = copies.emplace_back(Batch::copy_of({tensor.dtype, tensor.values, tensor.extents, tensor.offsets}));
    if (tensor.layout != Layout::batch || !is_sequence) continue;
    batch.sequence_starts.resize(tensor.extents[0] + 1);
    std::iota(batch.sequence_starts.begin(), batch.sequence_starts.end(), 0);
  }
  return copies;
}

void fill(CustomTensors tensors, const UserOperation::Tensors& given, const VariableList& variables) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::optional<Tensor>& data = given.at(i);
    if (!data || tensors[i].values == nullptr) continue;
    const Tensor values = data->converted(tensors[i].dtype);
    if (values.size() != element_count(tensors[i].extents)) {
      fail("a user-defined function gave {} numbers for {}, which here has the shape {}", values.size(),
           variables[i]->shown(), to_string(tensors[i].extents));
    }
    if (values.size() > 0) std::memcpy(tensors[i].values, values.data(), values.bytes());
  }
}

/// Unless the call chooses it, an open size of a result is that of the first operand that leaves the same axis open, or
/// else has it.
Dim open_size(const VariableList& variables, std::span<const CustomOperand> operands, size_t from_end) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Ints declared = variables[i]->type.shape.value_or(Ints{});
    if (from_end <= declared.size() && declared[declared.size() - from_end] < 0)
      return operands[i].sample.at(declared.size() - from_end);
  }
  for (const CustomOperand& operand : operands) {
    if (from_end <= operand.sample.size()) return operand.sample[operand.sample.size() - from_end];
  }
  return 1;
}

void find_rows(const DynamicAxes& axes, const VariableList& operands, CustomResult& result) {
  result.rows_of = CustomResult::kNoRows;
  if (axes.count() == 0) return;
  auto source = std::ranges::find_if(operands, [&](const auto& operand) { return operand->type.axes == axes; });
  result.per_sequence = source == operands.end() && axes.count() == 1;
  if (result.per_sequence)
    source = std::ranges::find_if(operands, [](const auto& operand) { return operand->type.axes != DynamicAxes{}; });
  if (source == operands.end()) refuse("an output has dynamic axes that no operand has");
  result.rows_of = static_cast<int>(source - operands.begin());
}

}  // namespace

FunctionPtr UserOperation::function_of(const std::shared_ptr<UserOperation>& code, VariableList operands,
                                       const Attributes& attributes, const std::string& name) {
  auto function = std::make_shared<functions::Function>("Foreign", std::move(operands),
                                                        attributes.with("code", CustomOperationPtr(code)), name,
                                                        functions::new_uid("UserDefinedFunction"));
  function->user = code;
  code->function_ = function;
  return function;
}

std::vector<CustomResult> UserOperation::infer(std::span<const CustomOperand> operands) const {
  const FunctionPtr owner(function_);
  std::vector<CustomResult> results;
  for (const functions::Variable& output : owner->results) {
    if (!output.type.shape || !output.type.axes) fail("the type of {} is not known", output.shown());
    const Ints shape = output.type.shape.value_or(Ints{});
    CustomResult& result = results.emplace_back();
    for (const int64_t size : shape) {
      const size_t from_end = shape.size() - result.sample.size();
      if (size == functions::kFree) result.chosen.push_back(result.sample.size());
      result.sample.push_back(size >= 0 ? Dim(size) : open_size(owner->operands, operands, from_end));
    }
    find_rows(output.type.axes.value_or(DynamicAxes{}), owner->operands, result);
  }
  return results;
}

Ints UserOperation::choose_sizes(CustomTensors operands) const {
  const FunctionPtr owner(function_);
  Early early;
  early.state = run_forward(copies_of(operands, owner->operands), true, early.results);
  Ints sizes;
  for (const functions::Variable& output : owner->results) {
    const Ints declared = output.type.shape.value_or(Ints{});
    const std::optional<Tensor>& given = early.results.at(output.position);
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      if (declared[axis] != functions::kFree) continue;
      if (given && given->extents().size() < declared.size())
        fail("a user-defined function gave too few axes for {}: {}", output.shown(), to_string(given->extents()));
      sizes.push_back(given ? given->extents()[given->extents().size() - declared.size() + axis] : 0);
    }
  }
  const std::scoped_lock lock(mutex_);
  std::swap(early_[std::this_thread::get_id()], early);
  return sizes;
}

CustomOperation::State UserOperation::forward(CustomTensors operands, CustomTensors results, bool for_gradient) const {
  const FunctionPtr owner(function_);
  std::unique_lock lock(mutex_);
  const auto found = early_.extract(std::this_thread::get_id());
  lock.unlock();
  Early pass = found ? std::move(found.mapped()) : Early{};
  if (!found) pass.state = run_forward(copies_of(operands, owner->operands), for_gradient, pass.results);
  fill(results, pass.results, owner->outputs());
  return pass.state;
}

void UserOperation::backward(const State& state, CustomTensors /*operands*/, CustomTensors /*results*/,
                             CustomTensors result_gradients, CustomTensors operand_gradients) const {
  const FunctionPtr owner(function_);
  std::vector<bool> wanted;
  for (const CustomTensor& gradient : operand_gradients) wanted.push_back(gradient.values != nullptr);
  fill(operand_gradients, run_backward(state, copies_of(result_gradients, owner->outputs()), wanted), owner->operands);
}

}  // namespace cntk::operations
