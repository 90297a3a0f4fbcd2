#include "converter/export/proposals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "converter/export/verbatim.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk::converter {
namespace {

/// A box whose score is minus infinity is out of the running.
struct Boxes {
  Value corners;  ///< [images, boxes, 4]
  Value scores;   ///< [images, boxes]

  Value are_in() const { return call(Fn::less, {number(scores, -HUGE_VAL), scores}); }
  Boxes only(const Value& condition) const {
    return {corners, call(Fn::select, {condition, scores, number(scores, -HUGE_VAL)})};
  }

  /// Best first; of equals, the earlier.
  Boxes best(int64_t count) const {
    const Values ranked =
        top_k(concat({scores, expand(number(scores, -HUGE_VAL), {scores.dim(0), count})}, 1), 1, count);
    const Shape shape{scores.dim(0), count, 4};
    const Value padded = concat({corners, expand(number(corners, 0), shape)}, 1);
    return {verbatim("GatherElements", {padded, expand(unsqueeze(ranked[1], 2), shape)}, {DType::f32, shape},
                     {{"axis", 1}}),
            ranked[0]};
  }
};

/// The corrected and clipped anchors, from the last to the first, because among equals the layer prefers the later.
Boxes candidates_of(const Node& node) {
  const Value& scores = node.input(0);
  const Dim& images = scores.dim(0);
  const Dim& height = scores.dim(2);
  const Dim& width = scores.dim(3);
  const auto sides = anchor_sizes(node.attributes().ints("scales"));
  const int64_t count = std::ssize(sides);
  const Value anchors = constant(Tensor::copy_of(sides.data(), DType::f32, {count, 2}, DType::f32));

  // These broadcast to [images, height, width, anchors, x and y].
  const Value corrections = reshape(move_axis(node.input(1), 1, 3), {images, height, width, count, 4});
  const auto image_size = [&](int64_t first, int64_t axes) {
    return reshape(slice(node.input(2), 1, first, axes), {images, 1, 1, 1, axes});
  };
  const auto places = [&](const Dim& size, const Shape& shape) {
    return expand(reshape(cast(iota(size), DType::f32), shape), {height, width, 1, 1});
  };
  const Value cells = concat({places(width, {width, 1, 1}), places(height, {height, 1, 1, 1})}, 3);
  const Value centres =
      cells * node.attributes().real("stride") + kAnchorSide / 2 + slice(corrections, 4, 0, 2) * anchors;
  const Value halves = call(Fn::exp, {slice(corrections, 4, 2, 2)}) * anchors * 0.5;
  const Value margin = (image_size(0, 2) - image_size(2, 2)) * 0.5;
  const auto clipped = [&](const Value& position) {
    return call(Fn::max, {call(Fn::min, {position, margin + image_size(2, 2) + -1}), margin});
  };
  const Value low = clipped(centres - halves);
  const Value high = clipped(centres + halves);
  const Value smallest = image_size(2, 1) * node.attributes().real("min_size") / image_size(4, 1);
  const Value is_large = call(Fn::less_equal, {smallest, reduce(high - low + 1, "min", {4})});

  const Dim total = height * width * count;
  const auto listed = [&](const Value& x, const Shape& each) {
    return slice(reshape(x, Shape{images, total} + each), 1, total - 1, total, -1);
  };
  const Boxes all{listed(concat({low, high}, 4), {4}), listed(move_axis(slice(scores, 1, count, count), 1, 3), {})};
  return all.only(listed(is_large, {}) * all.are_in());
}

Boxes without_overlaps(const Boxes& boxes, int64_t count, double overlap) {
  // ONNX's boxes leave out their far edges, and one goes only if it overlaps by more than the threshold.
  const Value open = concat({slice(boxes.corners, 2, 0, 2), slice(boxes.corners, 2, 2, 2) + 1}, 2);
  const auto nearest = static_cast<float>(overlap);
  const float threshold = std::clamp(nearest < overlap ? nearest : std::nextafter(nearest, 0.0F), 0.0F, 1.0F);
  const Value scores = unsqueeze(boxes.scores, 1);
  const Dim chosen = Dim::symbol("chosen");
  // Each row has an image, the class 0, and a box.
  const Value rows = verbatim("NonMaxSuppression",
                              {open, scores, scalar(DType::i64, static_cast<double>(count)), number(scores, threshold),
                               number(scores, std::numeric_limits<float>::lowest())},
                              {DType::i64, {chosen, 3}});
  const Value zeros = verbatim("Gather", {rows, scalar(DType::i64, 1)}, {DType::i64, {chosen}}, {{"axis", 1}});
  const Value ones = expand(number(zeros, 1), scores.shape());
  return boxes.only(1 - cast(squeeze(verbatim("ScatterND", {ones, rows, zeros}, ones.type()), 1), DType::f32));
}

}  // namespace

Values spell_proposals(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::propose_regions)) return {};
  const Attributes& given = node->attributes();
  Boxes boxes = candidates_of(*node);
  if (given.integer("candidates") > 0) boxes = boxes.best(given.integer("candidates"));
  boxes = without_overlaps(boxes, given.integer("count"), given.real("overlap")).best(given.integer("count"));
  return {call(Fn::select, {unsqueeze(boxes.are_in(), 2), boxes.corners, number(boxes.corners, 0)})};
}

}  // namespace cntk::converter
