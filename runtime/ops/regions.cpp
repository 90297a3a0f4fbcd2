#include "ops/regions.h"

#include <algorithm>
#include <array>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/portable/regions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_suppression(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 5);
  expect_rank(inputs[1], 3, "the scores");
  expect_shape(inputs[0], {inputs[1].shape[0], inputs[1].shape[2], 4}, "the boxes");
  return {{DType::i64, attributes.shape("shape")}};
}

/// The area that two boxes share, over that which they cover.
float overlap_of(const float* a, const float* b) {
  std::array<float, 3> areas{1, 1, 1};
  for (const int axis : {0, 1}) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    areas[0] *= a_high - a_low;
    areas[1] *= b_high - b_low;
    areas[2] *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  return areas[2] > 0 ? areas[2] / (areas[0] + areas[1] - areas[2]) : 0;
}

Ints surviving_boxes(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  const Extents extents = evaluate(node.input(1).shape(), sizes);
  const int64_t count = extents[2];
  expect_shape({.shape = to_shape(evaluate(node.input(0).shape(), sizes))}, {extents[0], count, 4}, "the boxes");
  Ints rows;
  for (int64_t line = 0; line < extents[0] * extents[1]; ++line) {
    const float* boxes = buffers.in<float>(0) + line / extents[1] * count * 4;
    const float* scores = buffers.in<float>(1) + line * count;
    Ints candidates;
    for (int64_t box = 0; box < count; ++box) {
      if (scores[box] > *buffers.in<float>(4)) candidates.push_back(box);
    }
    std::ranges::sort(candidates, {}, [&](int64_t box) { return std::pair(-scores[box], box); });
    Ints kept;
    for (const int64_t box : candidates) {
      if (std::ssize(kept) >= *buffers.in<int64_t>(2)) break;
      const auto hides = [&](int64_t better) {
        return overlap_of(boxes + better * 4, boxes + box * 4) > *buffers.in<float>(3);
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      rows.insert(rows.end(), {line / extents[1], line % extents[1], box});
    }
  }
  return rows;
}

Types infer_roi_align(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank(inputs[0], 4, "the images");
  expect_rank(inputs[2], 1, "the images' numbers");
  expect_indices(inputs[2], "the images' numbers");
  expect_shape(inputs[1], {inputs[2].shape[0], 4}, "the regions");
  return {{common_real_type({inputs[0], inputs[1]}),
           inputs[2].shape + to_shape(attributes.ints("size")) + Shape{inputs[0].shape[3]}}};
}

PortableKernel portable_roi_align(const Call& call) {
  const Extents& x = call.in[0];
  const Extents& out = call.out[0];
  const portable::RoiAlign kernel{x[0],
                                  x[1],
                                  x[2],
                                  x[3],
                                  out[1],
                                  out[2],
                                  call.attributes().integer("samples"),
                                  call.attributes().integer("maximum")};
  return for_real_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T, int64_t, T>("RoiAlign", kernel, element_count(out), 256);
  });
}

}  // namespace

const Operation op::suppress_overlaps{
    .name = "SuppressOverlaps",
    .summary = "Non-maximum suppression of boxes",
    .attributes = "shape measured",
    .infer = infer_suppression,
    .host =
        [](const Call& call, const Buffers& buffers) {
          std::ranges::copy(surviving_boxes(*call.node, call.sizes, buffers), buffers.out<int64_t>());
        },
    .measure = [](const Node& node, const Sizes& sizes, const Buffers& buffers) -> int64_t {
      return std::ssize(surviving_boxes(node, sizes, buffers)) / 3;
    }};

const Operation op::roi_align{.name = "RoiAlign",
                              .summary = "Pools bilinear samples of regions of interest, with channels last",
                              .attributes = "size samples maximum",
                              .infer = infer_roi_align,
                              .portable = portable_roi_align};

Value suppress_overlaps(const Value& boxes, const Value& scores, const Value& most, const Value& overlap,
                        const Value& lowest_score, const std::string& symbol) {
  const auto real = [](const Value& value) { return cast(value, DType::f32); };
  return apply(op::suppress_overlaps,
               {real(boxes), real(scores), reshape(cast(most, DType::i64), {}), reshape(real(overlap), {}),
                reshape(real(lowest_score), {})},
               {{"shape", Shape{Dim::symbol(symbol), 3}}, {"measured", symbol}});
}

Value roi_align(const Value& x, const Value& regions, const Value& images, const RoiSampling& sampling) {
  return apply(op::roi_align, {x, regions, checked_index(images, x.dim(0), false)},
               {{"size", Ints{sampling.height, sampling.width}},
                {"samples", sampling.samples},
                {"maximum", sampling.takes_maximum}});
}

}  // namespace cntk
