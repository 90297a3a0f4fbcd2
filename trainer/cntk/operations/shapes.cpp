// Operations that move the elements of a sample.
#include <algorithm>

#include "operations/term.h"

namespace cntk::operations {
namespace {

using functions::kInferred;

Term permute(const Term& x, const Ints& axes) { return op("Transpose", {x}, {{"axisVec", axes}}); }

FunctionPtr reshaped(const Call& x) {
  const Ints& shape = x.settings.ints("newShape");
  if (std::ranges::count_if(shape, [](int64_t size) { return size < 0; }) > 1 || std::ranges::count(shape, 0) != 0)
    fail("the sizes of {} must be positive, but for one that is left open", to_string(shape));
  return primitive("Reshape", x.operands,
                   {{"newShape", shape},
                    {"beginAxis", x.settings.integer_or("beginAxis", 0)},
                    {"endAxis", x.settings.integer_or("endAxis", special_axis::kEnd)}},
                   x.name);
}

Term flatten(const Call& x) {
  const Ints shape = shape_of(x[0]);
  const int64_t axis = x.settings.integer_or("axis", -1);
  const int64_t split = axis == special_axis::kBatch ? 0 : axis < 0 ? axis + 1 + std::ssize(shape) : axis;
  if (split < 0 || split > std::ssize(shape)) fail("the shape {} has no axis {}", to_string(shape), axis);
  const auto joined = [](std::span<const int64_t> sizes) {
    return std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }) ? kInferred : element_count(sizes);
  };
  const Ints matrix{joined(std::span(shape).first(split)), joined(std::span(shape).subspan(split))};
  if (matrix != Ints{kInferred, kInferred}) return reshape(x[0], matrix);
  return reshape(reshape(x[0], {kInferred}, 0, split), {kInferred}, 1);
}

FunctionPtr transpose(const Call& x) {
  if (x.settings.has("axisVec")) return x.primitive("TransposeAxes");
  if (shape_of(x[0]).size() != 2) fail("without a permutation it takes a matrix, not {}", to_string(shape_of(x[0])));
  return primitive("TransposeAxes", x.operands, {{"axis1", 0}, {"axis2", 1}}, x.name);
}

FunctionPtr slice(const Call& x) {
  const size_t count = x.settings.ints("axisVec").size();
  const Attributes lists = x.settings.with("sliceStridesVec", x.settings.ints_or("sliceStridesVec", Ints(count, 1)));
  Attributes single;
  for (const std::string key : {"axis", "beginIndex", "endIndex", "sliceStrides"}) {
    const Ints& values = lists.ints(key + "Vec");
    if (values.size() != count || count == 0) fail("each axis needs a beginning, an end and a stride");
    single.set(key, values[0]);
  }
  return primitive("Slice", x.operands, count == 1 ? single : lists, x.name);
}

FunctionPtr gather(const Call& call) {
  const int64_t axis = call.settings.integer_or("axis", -1);
  if (axis == -1) return primitive("Gather", call.operands, {}, call.name);
  return call.block("GatherOp", [&](const Call& x) {
    return swap_axes(primitive("Gather", {x[0], swap_axes(x[1], -1, axis)}), -1, axis);
  });
}

int64_t block_size(const Call& x) {
  const int64_t size = x.settings.integer("blockSize");
  if (size < 1) fail("the block size must be positive, not {}", size);
  return size;
}

Term depth_to_space(const Call& x) {
  const Term interleaved = permute(reshape(x[0], {kInferred, block_size(x), block_size(x)}, 2), {3, 0, 4, 1, 2});
  return reshape(reshape(interleaved, {kInferred}, 0, 2), {kInferred}, 1, 3);
}

Term space_to_depth(const Call& x) {
  const Ints split{block_size(x), kInferred};
  return reshape(permute(reshape(reshape(x[0], split, 0, 1), split, 2, 3), {1, 3, 4, 0, 2}), {kInferred}, 2);
}

FunctionPtr crop(const Call& x) {
  if (!x.settings.has("offsetX")) return x.primitive("Crop");
  const Ints offset{x.settings.integer("offsetX"), x.settings.integer("offsetY")};
  return primitive("Crop", x.operands, {{"offset", offset}}, x.name);
}

}  // namespace

Term reshape(const Term& x, const Ints& shape, int64_t begin, int64_t end) {
  return op("Reshape", {x}, {{"newShape", shape}, {"beginAxis", begin}, {"endAxis", end}});
}

Term swap_axes(const Term& x, int64_t first, int64_t second) {
  return op("TransposeAxes", {x}, {{"axis1", first}, {"axis2", second}});
}

Table shape_operations() {
  const auto expand = [](const Call& x) {
    return reshape(x[0], {1}, x.settings.integer("axis"), x.settings.integer("axis"));
  };
  Table all{{"Reshape", reshaped},
            {"ExpandDims", as_block("ExpandDims", expand)},
            {"Flatten", as_block("Flatten", flatten)},
            {"Transpose", transpose},
            {"Slice", slice},
            {"GatherOp", gather},
            {"DepthToSpace", as_block("DepthToSpace", depth_to_space)},
            {"SpaceToDepth", as_block("SpaceToDepth", space_to_depth)},
            {"Crop", crop},
            {"OneHotOp", as_primitive("OneHot")},
            {"EyeLike", as_primitive("EyeLikeOp")},
            {"ReconcileDynamicAxes", as_primitive("ReconcileDynamicAxis")}};
  for (const char* name :
       {"Pad", "Splice", "Squeeze", "ToBatch", "ToSequence", "ToSequenceLike", "TransposeAxes", "UnpackBatch"})
    all[name] = as_primitive(name);
  return all;
}

}  // namespace cntk::operations
