#include "converter/fold_affine.h"

#include <algorithm>
#include <cmath>

#include "converter/layers.h"
#include "converter/quantize.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

using Numbers = std::vector<double>;

/// What a convolution's sums are multiplied by and then shifted by, for each output.
struct Affine {
  /// Returns whether the node is such a step, of the value `end`.
  bool absorb(const onnx::NodeData& node, const Constants& constants, int rank) {
    const bool normalizes = node.operation() == "BatchNormalization" && node.inputs_size() == 5 &&
                            integer_of(node, "training_mode", 0) == 0;
    const bool multiplies = node.operation() == "Mul";
    if ((!normalizes && !multiplies && node.operation() != "Add") || node.outputs_size() != 1) return false;
    std::vector<Numbers> given;
    for (const std::string& name : node.inputs()) {
      if (name != end) given.push_back(for_each_output(constants.find(name), normalizes ? 2 : rank));
    }
    if (given.size() != (normalizes ? 4 : 1) || std::ranges::any_of(given, &Numbers::empty)) return false;
    const onnx::AttributeData* stated = attribute_of(node, "epsilon");
    const double epsilon = stated == nullptr ? 1e-5F : stated->real();
    for (size_t i = 0; i < scales.size(); ++i) {
      const double factor = normalizes ? given[0][i] / std::sqrt(given[3][i] + epsilon) : multiplies ? given[0][i] : 1;
      const double term = normalizes ? given[1][i] - given[2][i] * factor : multiplies ? 0 : given[0][i];
      scales[i] *= factor;
      shifts[i] = shifts[i] * factor + term;
    }
    end = node.outputs(0);
    return true;
  }

  /// Empty unless the constant varies only along axis 1 of a value with `rank` axes.
  Numbers for_each_output(const onnx::TensorData* constant, int rank) const {
    if (constant == nullptr || constant->extents_size() > rank) return {};
    Numbers numbers = onnx::read_tensor(*constant).to_doubles();
    if (numbers.size() == 1) numbers.resize(scales.size(), double{numbers[0]});
    const int axis = constant->extents_size() + 1 - rank;
    const bool is_uniform = std::ranges::all_of(constant->extents(), [](int64_t size) { return size == 1; });
    const bool fits = is_uniform || (axis >= 0 && constant->extents(axis) == std::ssize(scales));
    return fits && numbers.size() == scales.size() ? numbers : Numbers{};
  }

  std::string end;
  Numbers scales, shifts;
};

}  // namespace

onnx::Model with_affine_steps_folded(const onnx::Model& model) {
  const Readers readers(model.graph());
  const Names compared = values_to_compare(model, {readers.outputs.begin(), readers.outputs.end()});
  NameSet absorbed;
  GraphEditor editor(model);
  return editor.run([&](onnx::NodeData node, const Constants& constants) {
    if (constants.is_outermost() && node.outputs_size() == 1 && absorbed.contains(node.outputs(0))) return;
    const onnx::TensorData* stored = node.operation() == "Conv" ? weights_of(node, constants) : nullptr;
    if (stored == nullptr || !can_quantize(node, constants, true)) return void(editor.add(std::move(node)));

    const int64_t outputs = stored->extents(0);
    Affine affine{key_of(node), Numbers(outputs, 1), Numbers(outputs)};
    if (node.inputs_size() > 2 && !node.inputs(2).empty())
      affine.shifts = onnx::read_tensor(*constants.find(node.inputs(2))).to_doubles();
    affine.shifts.resize(outputs);
    while (const onnx::NodeData* next = readers.only_reader_of(affine.end)) {
      if (std::ranges::count(compared, affine.end) != 0 || !affine.absorb(*next, constants, stored->extents_size()))
        break;
      absorbed.insert(affine.end);
    }
    if (affine.end == key_of(node)) return void(editor.add(std::move(node)));

    const Tensor weights = onnx::read_tensor(*stored);
    const int64_t each = weights.size() / outputs;
    for (int64_t i = 0; i < weights.size(); ++i)
      weights.data<float>()[i] *= static_cast<float>(affine.scales[i / each]);
    const Tensor bias = Tensor::copy_of(affine.shifts.data(), DType::f64, {outputs}, DType::f32);
    const Names operands{node.inputs(0), editor.add_constant(node.inputs(1) + "/folded", weights),
                         editor.add_constant(affine.end + "/bias", bias)};
    node.mutable_inputs()->Assign(operands.begin(), operands.end());
    node.set_outputs(0, affine.end);
    editor.add(std::move(node));
  });
}

}  // namespace cntk::converter
