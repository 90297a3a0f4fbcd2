#pragma once

// An operation whose code comes from outside: a plug-in, or a host language. It runs on the host, whatever the device.

#include "graph/model_graph.h"
#include "graph/operation.h"

namespace cntk {

namespace op {
/// Takes the operands, and then the offsets of each that is a sequence.
extern const Operation custom;
}  // namespace op

/// An operand, before its sizes are known.
struct CustomOperand {
  DType dtype;  ///< f32 or f64, and the same for all
  Layout layout;
  Shape sample;
};

/// A result. It has the element type of the operands.
struct CustomResult {
  static constexpr int kNoRows = -1;

  Shape sample;
  int rows_of = 0;            ///< the operand whose dynamic axes it has
  bool per_sequence = false;  ///< a row for each sequence of that operand, instead of each frame
  /// The axes of `sample` whose sizes each call chooses, outside a recurrence.
  std::vector<size_t> chosen;
};

/// Dense and row-major, in host memory that is valid for one call.
struct CustomTensor {
  DType dtype;
  Layout layout;
  std::span<const int64_t> extents;  ///< with the rows first, unless the layout is Layout::tensor
  std::span<const int64_t> offsets;  ///< of a sequence: [batch + 1]
  void* values;
};
using CustomTensors = std::span<const CustomTensor>;

/// Its functions may be called from several threads at once. Inside a recurrence an operand is a batch of single
/// frames, each row of a result must depend on that row alone, and forward() is repeated for the gradient.
class CustomOperation {
 public:
  /// What forward() leaves for backward().
  using State = std::shared_ptr<void>;

  virtual ~CustomOperation() = default;

  /// Whether it never looks at where sequences begin. If so, every operand that has rows gets the same rows, as a
  /// batch, and a model with it can be fed in pieces.
  virtual bool is_row_by_row() const { return false; }
  /// If so, it can't be part of a recurrence.
  virtual bool needs_whole_sequences() const { return false; }
  virtual bool has_gradient() const { return true; }

  virtual std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const = 0;
  /// The sizes of the results' chosen axes, in order. The same thread then calls forward() with the same operands.
  virtual Ints choose_sizes(CustomTensors /*operands*/) const { return {}; }
  /// Fills `results`. With `for_gradient`, backward() may follow.
  virtual State forward(CustomTensors operands, CustomTensors results, bool for_gradient) const = 0;
  /// Fills `operand_gradients`, which begin as zeros. Those that are not wanted have null values.
  virtual void backward(const State& state, CustomTensors operands, CustomTensors results,
                        CustomTensors result_gradients, CustomTensors operand_gradients) const = 0;
};

/// `offsets` has an entry for each operand whose layout is Layout::sequence.
Values apply_custom(const CustomOperationPtr& code, const Values& operands, const std::vector<Layout>& layouts,
                    const Values& offsets, const std::vector<CustomResult>& results);

/// The tensors of a call of a node that has the attributes, and begins with the inputs, of a Custom node.
struct CustomCall {
  /// The results are the buffers from `first_result` on, counting the inputs and then the outputs.
  CustomCall(const Call& call, const Buffers& buffers, size_t first_result);

  std::vector<CustomTensor> operands;
  std::vector<CustomTensor> results;
};

}  // namespace cntk
