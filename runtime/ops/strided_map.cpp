#include "ops/strided_map.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"

namespace cntk {
namespace {

constexpr int64_t kBlock = 256;

template <class T>
void apply_to_arrays(Fn fn, const T* first, const T* second, const T* third, T* result, int64_t count) {
  switch (fn) {
#define CNTK_APPLY(name, operands, integers, ...)                           \
  case Fn::name:                                                            \
    if constexpr ((integers) || std::is_floating_point_v<T>) {              \
      for (int64_t i = 0; i < count; ++i) {                                 \
        [[maybe_unused]] const T a = first[i], b = second[i], c = third[i]; \
        result[i] = __VA_ARGS__;                                            \
      }                                                                     \
    }                                                                       \
    break;
    CNTK_SCALAR_FUNCTIONS(CNTK_APPLY)  // NOLINT: one formula for reals and integers alike
#undef CNTK_APPLY
    default:
      break;
  }
}

/// The interpreter's registers. Each holds a block of 64-bit numbers, rounded to its instruction's type.
class Registers {
 public:
  explicit Registers(size_t count) : memory_(DType::f64, {static_cast<int64_t>(count) + 1, kBlock}) {}

  static DType held_as(DType type) { return is_real(type) ? DType::f64 : type == DType::u64 ? type : DType::i64; }

  template <class T = double>
  T* at(int64_t position) const {
    return memory_.data<T>() + (position + 1) * kBlock;
  }

  void load(int64_t position, DType type, const void* from, DType from_type, int64_t stride, int64_t count) const {
    const int64_t distinct = stride == 0 ? 1 : count;
    convert(from, from_type, stride, at(-1), type, 1, distinct);
    convert(at(-1), type, 1, at(position), held_as(type), 1, distinct);
    for (int64_t done = distinct; done < count; done *= 2)
      std::memcpy(at(position) + done, at(position), std::min(done, count - done) * sizeof(double));
  }

  void compute(int64_t position, const Instruction& instruction, int64_t count) const {
    const auto& [a, b, c] = instruction.args;
    if (is_real(instruction.type)) {
      apply_to_arrays(instruction.fn, at(a), at(b), at(c), at(position), count);
    } else if (instruction.type == DType::u64) {
      apply_to_arrays(instruction.fn, at<uint64_t>(a), at<uint64_t>(b), at<uint64_t>(c), at<uint64_t>(position), count);
    } else {
      apply_to_arrays(instruction.fn, at<int64_t>(a), at<int64_t>(b), at<int64_t>(c), at<int64_t>(position), count);
    }
    const DType held = held_as(instruction.type);
    if (instruction.type == DType::f32) {
      for (double& number : std::span(at(position), count)) number = static_cast<float>(number);
    } else if (held != instruction.type) {
      load(position, instruction.type, at(position), held, 1, count);
    }
  }

 private:
  Tensor memory_;
};

}  // namespace

StridedMap::StridedMap(Expression expression, const Extents& sizes, std::vector<View> inputs, std::vector<View> outputs)
    : code(std::move(expression)), views(std::move(inputs)), size(element_count(sizes)) {
  std::ranges::move(outputs, std::back_inserter(views));
  size_t kept = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const auto continues = [&](const View& view) { return view.strides[kept - 1] == view.strides[axis] * sizes[axis]; };
    if (kept > 0 && std::ranges::all_of(views, continues)) {
      extents.back() *= sizes[axis];
    } else {
      extents.push_back(sizes[axis]);
      ++kept;
    }
    for (View& view : views) view.strides[kept - 1] = view.strides[axis];
  }
  const size_t missing = kept < 2 ? 2 - kept : 0;
  extents.insert(extents.begin(), missing, 1);
  for (View& view : views) {
    view.strides.resize(kept);
    view.strides.insert(view.strides.begin(), missing, 0);
  }
}

int64_t StridedMap::row_offset(const View& view, int64_t row) const {
  int64_t offset = view.offset;
  for (size_t axis = extents.size() - 2; axis > 0; --axis) {
    offset += row % extents[axis] * view.strides[axis];
    row /= extents[axis];
  }
  return offset + row * view.strides[0];
}

View input_view(const Call& call, int input, const Extents& extents) {
  const Extents& own = call.in[input];
  Ints strides = row_major_strides(own);
  strides.insert(strides.begin(), extents.size() - own.size(), 0);
  for (size_t back = 1; back <= own.size(); ++back) {
    const int64_t size = own[own.size() - back];
    if (size == 1) {
      strides[strides.size() - back] = 0;
    } else if (size != extents[extents.size() - back]) {
      fail("the shape {} does not broadcast to {}", to_string(own), to_string(extents));
    }
  }
  return {input, call.input_type(input), 0, std::move(strides)};
}

View output_view(const Call& call, int output) {
  return {static_cast<int>(call.in.size()) + output, call.output_type(output), 0, row_major_strides(call.out[output])};
}

void run_map(const StridedMap& map, const Buffers& buffers, int64_t begin, int64_t end) {
  const std::vector<Instruction>& code = map.code.code;
  const int64_t width = map.extents.back();
  // Each row has a cost of its own, so short ones, such as the taps of a filter, are better taken by columns.
  constexpr int64_t kShort = 16;
  if (width < kShort && width < map.extents.end()[-2] && end - begin == map.size && map.size >= kShort * kBlock) {
    StridedMap turned = map;
    std::swap(turned.extents.back(), turned.extents.end()[-2]);
    for (View& view : turned.views) std::swap(view.strides.back(), view.strides.end()[-2]);
    return run_map(turned, buffers, begin, end);
  }
  const Registers registers(code.size());
  const bool is_copy = map.code.is_copy();
  for (int64_t position = begin; position < end;) {
    const int64_t column = position % width;
    const int64_t count = std::min({is_copy ? width : kBlock, width - column, end - position});
    const auto address = [&](const View& view) {
      const int64_t offset = map.row_offset(view, position / width) + column * view.strides.back();
      return static_cast<std::byte*>(buffers.pointers[view.buffer]) +
             offset * static_cast<int64_t>(size_of(view.dtype));
    };
    if (is_copy) {
      const View& from = map.views[code[0].args[0]];
      const View& to = map.views.back();
      convert(address(from), from.dtype, from.strides.back(), address(to), to.dtype, to.strides.back(), count);
      position += count;
      continue;
    }
    for (int64_t i = 0; i < std::ssize(code); ++i) {
      const int first = code[i].args[0];
      if (code[i].fn == Fn::input) {
        const View& view = map.views[first];
        registers.load(i, code[i].type, address(view), view.dtype, view.strides.back(), count);
      } else if (code[i].fn == Fn::constant) {
        registers.load(i, code[i].type, &code[i].number, DType::f64, 0, count);
      } else if (code[i].fn == Fn::cast) {
        registers.load(i, code[i].type, registers.at(first), Registers::held_as(code[first].type), 1, count);
      } else {
        registers.compute(i, code[i], count);
      }
    }
    for (size_t i = 0; i < map.code.results.size(); ++i) {
      const View& view = map.views[map.input_count() + i];
      const int result = map.code.results[i];
      convert(registers.at(result), Registers::held_as(code[result].type), 1, address(view), view.dtype,
              view.strides.back(), count);
    }
    position += count;
  }
}

}  // namespace cntk
