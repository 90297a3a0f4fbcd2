#include "ops/detection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/operation.h"
#include "ops/checks.h"
#include "ops/elementwise.h"

namespace cntk {
namespace {

constexpr std::array kAspectRatios{0.5, 1.0, 2.0};

/// Inclusive corners; index 0 is x.
struct Box {
  std::array<float, 2> low, high;
  float score;

  float side(size_t axis) const { return high[axis] - low[axis] + 1; }
  float overlap(const Box& other) const {
    float shared = 1;
    for (const size_t axis : {0, 1})
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]) + 1, 0.0F);
    return shared / (side(0) * side(1) + other.side(0) * other.side(1) - shared);
  }
};

/// The corrected anchors of one image that are large enough, clipped to where the image lies within its padding.
std::vector<Box> candidates_of(const Call& call, const Buffers& buffers, int64_t image) {
  const auto anchors = anchor_sizes(call.attributes().ints("scales"));
  const int64_t width = call.in[0][3];
  const int64_t cells = call.in[0][2] * width;
  const auto* scores = buffers.in<float>(0) + (image * 2 + 1) * std::ssize(anchors) * cells;
  const auto* corrections = buffers.in<float>(1) + image * 4 * std::ssize(anchors) * cells;
  const auto* sizes = buffers.in<float>(2) + image * 6;
  const auto stride = static_cast<float>(call.attributes().real("stride"));
  const auto smallest = static_cast<float>(call.attributes().real("min_size")) * sizes[2] / sizes[4];

  std::vector<Box> boxes;
  for (int64_t cell = 0; cell < cells; ++cell) {
    for (int64_t anchor = 0; anchor < std::ssize(anchors); ++anchor) {
      Box box{.score = scores[anchor * cells + cell]};
      for (const int axis : {0, 1}) {
        const float* correction = corrections + (anchor * 4 + axis) * cells + cell;
        const int64_t place = axis == 0 ? cell % width : cell / width;
        const float centre =
            static_cast<float>(place) * stride + kAnchorSide / 2 + correction[0] * anchors[anchor][axis];
        const float half = std::exp(correction[2 * cells]) * anchors[anchor][axis] / 2;
        const float margin = (sizes[axis] - sizes[2 + axis]) / 2;
        const auto clip = [&](float position) {
          return std::max(std::min(position, margin + sizes[2 + axis] - 1), margin);
        };
        box.low[axis] = clip(centre - half);
        box.high[axis] = clip(centre + half);
      }
      if (box.side(0) >= smallest && box.side(1) >= smallest && !std::isnan(box.score)) boxes.push_back(box);
    }
  }
  return boxes;
}

void run_proposals(const Call& call, const Buffers& buffers) {
  const int64_t count = call.out[0][1];
  const int64_t candidates = call.attributes().integer("candidates");
  const double overlap = call.attributes().real("overlap");
  std::fill_n(buffers.out<float>(), element_count(call.out[0]), 0.0F);
  for (int64_t image = 0; image < call.out[0][0]; ++image) {
    std::vector<Box> boxes = candidates_of(call, buffers, image);
    std::ranges::stable_sort(boxes, {}, &Box::score);
    std::ranges::reverse(boxes);
    if (candidates > 0 && candidates < std::ssize(boxes)) boxes.resize(candidates);

    std::vector<Box> kept;
    float* result = buffers.out<float>() + image * count * 4;
    for (const Box& box : boxes) {
      if (std::ssize(kept) == count) break;
      if (std::ranges::any_of(kept, [&](const Box& better) { return better.overlap(box) >= overlap; })) continue;
      kept.push_back(box);
      result = std::ranges::copy(box.high, std::ranges::copy(box.low, result).out).out;
    }
  }
}

Types infer_proposals(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank(inputs[0], 4, "the scores");
  const Shape& scores = inputs[0].shape;
  const int64_t anchors = std::ssize(kAspectRatios) * std::ssize(attributes.ints("scales"));
  expect_shape(inputs[0], {scores[0], 2 * anchors, scores[2], scores[3]}, "the scores");
  expect_shape(inputs[1], {scores[0], 4 * anchors, scores[2], scores[3]}, "the corrections");
  expect_shape(inputs[2], {scores[0], 6}, "the image sizes");
  return {{DType::f32, {scores[0], attributes.integer("count"), 4}}};
}

}  // namespace

std::vector<std::array<float, 2>> anchor_sizes(const Ints& scales) {
  std::vector<std::array<float, 2>> sizes;
  for (const double ratio : kAspectRatios) {
    const double width = std::rint(kAnchorSide / std::sqrt(ratio));
    for (const int64_t scale : scales) {
      const auto factor = static_cast<double>(scale);
      sizes.push_back({static_cast<float>(width * factor), static_cast<float>(std::rint(width * ratio) * factor)});
    }
  }
  return sizes;
}

const Operation op::propose_regions{.name = "ProposeRegions",
                                    .summary = "Faster R-CNN's proposal layer",
                                    .attributes = "candidates count overlap min_size stride scales",
                                    .infer = infer_proposals,
                                    .host = run_proposals};

Value propose_regions(const Value& scores, const Value& corrections, const Value& image_sizes,
                      const Proposals& settings) {
  const Value boxes = apply(op::propose_regions,
                            {cast(scores, DType::f32), cast(corrections, DType::f32), cast(image_sizes, DType::f32)},
                            {{"candidates", settings.candidates},
                             {"count", settings.count},
                             {"overlap", settings.overlap},
                             {"min_size", settings.min_size},
                             {"stride", settings.stride},
                             {"scales", settings.scales}});
  return cast(boxes, scores.dtype());
}

}  // namespace cntk
