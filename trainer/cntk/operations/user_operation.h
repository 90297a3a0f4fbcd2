#pragma once

#include <map>
#include <thread>

#include "functions/batch.h"
#include "functions/function.h"
#include "ops/custom.h"

namespace cntk::operations {

/// A user-defined function of any language, as a custom operation. It sees copies of its data, and inside a recurrence
/// each frame is a sequence of its own.
class UserOperation : public functions::UserCode, public CustomOperation {
 public:
  using Batches = std::vector<functions::Batch>;
  using Tensors = std::vector<std::optional<Tensor>>;

  /// The function has no outputs until its types are inferred.
  static functions::FunctionPtr function_of(const std::shared_ptr<UserOperation>& code,
                                            functions::VariableList operands, const Attributes& attributes,
                                            const std::string& name);

  using UserCode::infer;
  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const final;
  Ints choose_sizes(CustomTensors operands) const final;
  State forward(CustomTensors operands, CustomTensors results, bool for_gradient) const final;
  void backward(const State& state, CustomTensors operands, CustomTensors results, CustomTensors result_gradients,
                CustomTensors operand_gradients) const final;

 protected:
  /// Fills `results`, with the elements of each output.
  virtual State run_forward(Batches operands, bool for_gradient, Tensors& results) const = 0;
  /// The gradient of each operand. One that is absent is zeros.
  virtual Tensors run_backward(const State& state, Batches gradients, const std::vector<bool>& wanted) const = 0;

  std::weak_ptr<functions::Function> function_;

 private:
  /// A forward pass that has been run to learn its sizes.
  struct Early {
    State state;
    Tensors results;
  };

  mutable std::mutex mutex_;
  mutable std::map<std::thread::id, Early> early_;
};

}  // namespace cntk::operations
