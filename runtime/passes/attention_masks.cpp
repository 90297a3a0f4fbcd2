// Keeps attention's masks linear in memory; see ops/attention_masks.h.

#include "ops/attention_masks.h"

#include <algorithm>
#include <map>

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"

namespace cntk {
namespace {

/// Gathers the arithmetic that makes a mask vary with both the query and the key.
class MaskCode {
 public:
  explicit MaskCode(const Values& masks) {
    for (const Value& mask : masks) code.results.push_back(add(mask, {0, 1, 2, 3}));
  }

  Expression code;
  Values operands;

 private:
  /// `places` has the axis of the mask for each of the value's.
  int add(const Value& value, const Ints& places) {
    if (const auto found = added_[value].find(places); found != added_[value].end()) return found->second;
    Shape shape(4, 1);
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.dim(axis) != 1) shape[places[axis]] = value.dim(axis);
    }
    const bool is_square = shape[2] != 1 && shape[3] != 1;
    int position = is_square && --nodes_left_ > 0 ? add_node(value, places) : -1;
    if (position < 0) {
      operands.push_back(reshape(value, shape));
      position = code.append({Fn::input, computed_as(value.dtype()), {static_cast<int>(operands.size()) - 1}});
    }
    return added_[value][places] = position;
  }

  /// -1 for a node that is neither arithmetic, nor only adds and drops axes of size 1.
  int add_node(const Value& value, const Ints& places) {
    if (value.is(op::elementwise) && !value.attributes().has("columns") && !is_half(value.dtype())) {
      std::vector<int> arguments;
      for (const Value& x : value.node->inputs()) arguments.push_back(add(x, {places.end() - x.rank(), places.end()}));
      return code.inline_call(value.attributes().expression("code"), arguments)[value.index];
    }
    if (!value.is(op::reshape)) return -1;
    Ints inner;
    int axis = 0;
    for (const Dim& size : value.operand(0).shape()) {
      while (axis < value.rank() && value.dim(axis) == 1) ++axis;
      if (size != 1 && (axis == value.rank() || value.dim(axis) != size)) return -1;
      inner.push_back(size == 1 ? 0 : places[axis++]);
    }
    return add(value.operand(0), inner);
  }

  ValueMap<std::map<Ints, int>> added_;
  int nodes_left_ = 64;
};

/// What takes the place of some masks among an Attention's inputs.
struct BoundedMasks {
  Values given;
  Shape scores;
  Values inputs;
  std::optional<Expression> code;
};

BoundedMasks bounded(const Values& masks, const Shape& scores) {
  // These cover a batch of 64 texts of 512 tokens, or one of 4,096, and keep the parts of a longer call efficient.
  constexpr int64_t kMostElements = 1 << 24;
  constexpr int64_t kFewestRows = 128;
  const MaskCode found(masks);
  const Expression& code = found.code;
  const Values& operands = found.operands;
  const Values whole = mask_rows(code, operands, scores, 0, scores[2]);
  const Shape& shape = whole[0].shape();
  if (shape[2] == 1) return {masks, scores, masks[0].dim(2) == 1 ? masks : whole};
  const Dim rows = min(shape[2], max(kFewestRows, floor_div(kMostElements, max(shape[0] * shape[1] * shape[3], 1))));
  if (rows == shape[2] || std::ranges::count(operands, shape, &Value::shape) > 0) return {masks, scores, masks};
  Values inputs = mask_rows(code, operands, scores, 0, rows);
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return {masks, scores, inputs, code};
}

}  // namespace

void bound_attention_masks(Graph& graph) {
  std::vector<BoundedMasks> known;
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    if (!node->is(op::attention) || node->inputs().size() == kMask || node->attributes().has("mask_code")) return {};
    const Values masks = masks_of(*node);
    const Shape scores = scores_shape(*node);
    auto found = std::ranges::find_if(
        known, [&](const BoundedMasks& old) { return old.given == masks && old.scores == scores; });
    if (found == known.end()) found = known.insert(found, bounded(masks, scores));
    if (found->inputs == masks) return {};
    Values inputs(node->inputs().begin(), node->inputs().begin() + kMask);
    inputs.insert(inputs.end(), found->inputs.begin(), found->inputs.end());
    return apply_all(op::attention, inputs,
                     found->code ? node->attributes().with("mask_code", *found->code) : node->attributes());
  });
}

}  // namespace cntk
