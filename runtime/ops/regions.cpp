#include "ops/regions.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/portable/regions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_suppression(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 4);
  expect_rank(inputs[1], 3, "the scores");
  expect_shape(inputs[0], {inputs[1].shape[0], inputs[1].shape[2], 4}, "the boxes");
  return {{DType::i64, axes_of(inputs[1].shape, 0, 2) + attributes.shape("most")}};
}

/// The boxes that are kept so far, in blocks that the compiler vectorises.
class KeptBoxes {
 public:
  void clear() { blocks_.clear(), count_ = 0; }

  /// Unless it shares more than `overlap` of the area that it covers with one of the others.
  bool add(const float* corners, float overlap) {
    const auto [top, bottom] = std::minmax(corners[0], corners[2]);
    const auto [left, right] = std::minmax(corners[1], corners[3]);
    const float area = (bottom - top) * (right - left);
    for (const Block& block : blocks_) {
      int hidden = 0;
      for (size_t i = 0; i < kBlock; ++i) {
        const float height = std::min(block.bottom[i], bottom) - std::max(block.top[i], top);
        const float width = std::min(block.right[i], right) - std::max(block.left[i], left);
        const float shared = height * width;
        hidden |= static_cast<int>(height > 0) & static_cast<int>(width > 0) &
                  static_cast<int>(shared / (block.area[i] + area - shared) > overlap);
      }
      if (hidden != 0) return false;
    }
    const size_t i = count_++ % kBlock;
    Block& last = i == 0 ? blocks_.emplace_back() : blocks_.back();
    std::tie(last.top[i], last.bottom[i], last.left[i], last.right[i], last.area[i]) =
        std::tuple(top, bottom, left, right, area);
    return true;
  }

 private:
  static constexpr size_t kBlock = 8;
  struct Block {
    std::array<float, kBlock> top, bottom, left, right, area;  // An unused place is an empty box.
  };
  std::vector<Block> blocks_;
  size_t count_ = 0;
};

void run_suppression(const Call& call, const Buffers& buffers) {
  constexpr int64_t kBlock = 16;
  const int64_t classes = call.in[1][1];
  const int64_t count = call.in[1][2];
  const int64_t most = call.out[0][2];
  const float lowest = *buffers.in<float>(3);
  std::fill_n(buffers.out<int64_t>(), element_count(call.out[0]), -1);
  std::vector<std::pair<float, int64_t>> candidates;
  KeptBoxes kept;
  for (int64_t line = 0; line < call.in[1][0] * classes && most > 0; ++line) {
    const float* scores = buffers.in<float>(1) + line * count;
    candidates.clear();
    for (int64_t box = 0; box < count;) {
      const int64_t end = std::min(box + kBlock, count);
      int passes = end - box < kBlock ? 1 : 0;
      if (passes == 0) {
        for (int64_t i = 0; i < kBlock; ++i) passes |= static_cast<int>(scores[box + i] > lowest);
      }
      for (box = passes == 0 ? end : box; box < end; ++box) {
        if (scores[box] > lowest) candidates.emplace_back(scores[box], -box);
      }
    }
    // A heap, as only the best few are looked at.
    std::ranges::make_heap(candidates);
    kept.clear();
    for (int64_t found = 0; found < most && !candidates.empty(); candidates.pop_back()) {
      std::ranges::pop_heap(candidates);
      const int64_t box = -candidates.back().second;
      if (kept.add(buffers.in<float>(0) + (line / classes * count + box) * 4, *buffers.in<float>(2)))
        buffers.out<int64_t>()[line * most + found++] = box;
    }
  }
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
  return for_real_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T, int64_t, T>("RoiAlign", roi_align_of(call), element_count(call.out[0]), 256);
  });
}

}  // namespace

portable::RoiAlign roi_align_of(const Call& call) {
  const Extents& x = call.in[0];
  const Extents& out = call.out[0];
  return {x[0],
          x[1],
          x[2],
          x[3],
          out[1],
          out[2],
          call.attributes().integer("samples"),
          call.attributes().integer("maximum")};
}

const Operation op::suppress_overlaps{.name = "SuppressOverlaps",
                                      .summary = "Non-maximum suppression of boxes",
                                      .attributes = "most",
                                      .infer = infer_suppression,
                                      .host = run_suppression};

const Operation op::roi_align{.name = "RoiAlign",
                              .summary = "Pools bilinear samples of regions of interest, with channels last",
                              .attributes = "size samples maximum",
                              .infer = infer_roi_align,
                              .portable = portable_roi_align};

Value suppress_overlaps(const Value& boxes, const Value& scores, const Dim& most, const Value& overlap,
                        const Value& lowest_score) {
  const auto real = [](const Value& value) { return cast(value, DType::f32); };
  return apply(op::suppress_overlaps,
               {real(boxes), real(scores), reshape(real(overlap), {}), reshape(real(lowest_score), {})},
               {{"most", Shape{most}}});
}

Value roi_align(const Value& x, const Value& regions, const Value& images, const RoiSampling& sampling) {
  return apply(op::roi_align, {x, regions, checked_index(images, x.dim(0), false)},
               {{"size", Ints{sampling.height, sampling.width}},
                {"samples", sampling.samples},
                {"maximum", sampling.takes_maximum}});
}

}  // namespace cntk
