#include "ops/rotary.h"

#include "base/error.h"
#include "ops/checks.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

Types infer_rotary(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  const int64_t columns = attributes.integer("heads") * attributes.integer("width");
  expect_columns(inputs[0], attributes.integer("column"), columns);
  expect_angles(inputs[1], inputs[2], attributes.integer("width"));
  return {{common_real_type(inputs), {inputs[0].shape[0], inputs[0].shape[1], columns}}};
}

/// Each position of the map is a pair.
std::vector<StridedMap> map_rotary(const Call& call) {
  const int64_t width = call.attributes().integer("width");
  const bool is_interleaved = call.attributes().flag("interleaved");
  const Extents pairs{call.out[0][0], call.out[0][1], call.attributes().integer("heads"), width / 2};
  std::vector<View> operands;
  std::vector<View> results;
  const auto add_halves = [&](std::vector<View>& views, View rows, int64_t head_stride, bool has_both) {
    rows.strides = {rows.strides[0], rows.strides[1], head_stride, has_both && is_interleaved ? 2 : 1};
    views.push_back(rows);
    if (has_both) rows.offset += is_interleaved ? 1 : width / 2;
    views.push_back(rows);
  };
  add_halves(operands, {0, call.input_type(0), call.attributes().integer("column"), row_major_strides(call.in[0])},
             width, true);
  for (const int table : {1, 2})
    add_halves(operands, input_view(call, table, {pairs[0], pairs[1], call.in[table][2]}), 0,
               call.in[table][2] == width);
  add_halves(results, output_view(call, 0), width, true);

  const DType type = computed_as(call.output_type());
  Expression code;
  const auto product = [&](int x, int factor) {
    return code.append(
        {Fn::mul, type, {code.append({Fn::input, type, {x}}), code.append({Fn::input, type, {factor}})}});
  };
  code.results = {code.append({Fn::sub, type, {product(0, 2), product(1, 4)}}),
                  code.append({Fn::add, type, {product(1, 3), product(0, 5)}})};
  return {{code, pairs, operands, results}};
}

}  // namespace

const Operation op::rotary{.name = "Rotary",
                           .summary = "Rotary positions",
                           .attributes = "heads width column interleaved",
                           .infer = infer_rotary,
                           .maps = map_rotary};

void expect_columns(const Type& x, int64_t first, int64_t count) {
  expect_rank(x, 3, "an operand");
  if (first < 0 || count < 1 || first + count > x.shape[2].constant())
    fail("{} columns from {} on do not fit in {}", count, first, to_string(x.shape));
}

void expect_angles(const Type& cosines, const Type& sines, int64_t width) {
  expect_rank(cosines, 3, "the cosines");
  expect_shape(sines, cosines.shape, "the sines");
  if (width % 2 != 0 || (cosines.shape[2] != width && cosines.shape[2] != width / 2))
    fail("the cosines {} do not suit heads of {}", to_string(cosines.shape), width);
}

}  // namespace cntk
