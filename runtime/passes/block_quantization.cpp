// Products with dequantised weights, and look-ups in them, for which they would otherwise be folded to float32.

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>

#include "ops/block_quantized.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"
#include "passes/fold_budget.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rules.h"

namespace cntk {
namespace {

using rules::folded;

/// Weights that do not fill their last block are the beginning of some that do.
Value with_last_block(const Value& x, int axis) {
  const bool is_cut = x.is(op::slice) && x.attributes().integer("axis") == axis &&
                      x.attributes().integer("step") == 1 && x.attributes().shape("range")[0] == 0;
  return is_cut ? x.operand(0) : x;
}

/// A matrix that a Dequantize of constants gives, as lines along one axis, each of which is made of whole blocks.
struct BlockMatrix {
  Value dequantized;
  /// As they are stored: [lines, depth] if the blocks lie along axis 1, and otherwise [depth, lines].
  Value codes;
  int64_t stored_bits = CHAR_BIT;
  /// In the same order, with blocks in place of the depth. Either axis may be one for all.
  Value scales, zeros;
  int axis = 0;
  int64_t lines = 0, depth = 0, blocks = 0;
};

/// None unless the scale and zero are the same within each block.
std::optional<BlockMatrix> block_matrix(const Value& given, int axis) {
  if (given.rank() != 2 || !is_static(given.shape()) || product(given.shape()) == 0) return {};
  const Value whole = with_last_block(given, axis);
  const Value& x = whole.is(op::reshape) ? whole.operand(0) : whole;
  if (!x.is(op::dequantize) || !is_byte(x.operand(0).dtype()) || x.operand(0).shape() != x.shape() ||
      (x.rank() != 2 && x.rank() != 3) || x.dim(axis == 1 ? 0 : -1) != whole.dim(1 - axis))
    return {};
  const auto by_blocks = [&](const Value& setting) {
    if (!setting.is(op::constant)) return Value{};
    Shape shape = Shape(x.rank() - setting.rank(), 1) + setting.shape();
    if (x.rank() == 2) shape.insert(shape.begin() + axis, 1);
    return shape[axis + 1] == 1 ? squeeze(reshape(setting, shape), axis + 1) : Value{};
  };
  BlockMatrix matrix{.dequantized = x,
                     .codes = x.operand(0),
                     .scales = by_blocks(x.operand(1)),
                     .zeros = by_blocks(x.operand(2)),
                     .axis = axis,
                     .lines = whole.dim(1 - axis).constant(),
                     .depth = whole.dim(axis).constant(),
                     .blocks = x.rank() == 2 ? 1 : x.dim(axis).constant()};
  if (const Value bytes = matrix.codes.is(op::reshape) ? matrix.codes.operand(0) : matrix.codes;
      bytes.is(op::unpack_bits) && axis == 1) {
    matrix.codes = bytes.operand(0);
    matrix.stored_bits = bytes.attributes().integer("bits");
  }
  if (!matrix.codes.is(op::constant) || !matrix.scales || !matrix.zeros) return {};
  return matrix;
}

/// What is taken from codes that have a byte each, so that they are unsigned; and the bits that they then need.
struct CodeRange {
  int lowest = 0;
  int64_t bits = 4;
};

CodeRange range_of(const BlockMatrix& matrix) {
  if (matrix.stored_bits < CHAR_BIT) return {};
  const Tensor& tensor = *constant_of(matrix.codes);
  const bool is_signed = tensor.dtype() == DType::i8;
  const int lowest = is_signed ? -8 : 0;
  // A run of a fixed length is vectorised.
  constexpr size_t kRun = 256;
  uint8_t bits_seen = 0;
  std::span<const uint8_t> codes(tensor.data<uint8_t>(), tensor.size());
  for (; codes.size() > kRun && bits_seen < 16; codes = codes.subspan(kRun)) {
    for (const uint8_t code : codes.first<kRun>()) bits_seen |= code - lowest;
  }
  for (const uint8_t code : codes.first(std::min(kRun, codes.size()))) bits_seen |= code - lowest;
  return bits_seen < 16 ? CodeRange{lowest, 4} : CodeRange{is_signed ? INT8_MIN : 0, CHAR_BIT};
}

/// The word that holds the codes `step` apart from `first` on.
template <class Word, int Bits>
Word packed(const uint8_t* first, int64_t step, int lowest) {
  Word word = 0;
  for (int i = 0; i * Bits < int{sizeof word} * CHAR_BIT; ++i)
    word |= Word{static_cast<uint8_t>(first[i * step] - lowest)} << (i * Bits);
  return word;
}

/// [panels, rows, kPanelColumns], with element(column, row). Zeros fill the last panel.
template <class T, class Element>
Value in_panels(int64_t columns, int64_t rows, const Element& element) {
  const Tensor panels(std::is_same_v<T, float> ? DType::f32 : DType::u32,
                      {ceil_div(columns, kPanelColumns), rows, kPanelColumns});
  T* next = panels.data<T>();
  for (int64_t first = 0; first < columns; first += kPanelColumns) {
    const int64_t last = std::min(first + kPanelColumns, columns);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = first; column < last; ++column) *next++ = element(column, row);
      next = std::fill_n(next, first + kPanelColumns - last, T{});
    }
  }
  return constant(panels);
}

/// Whether the stored lines are already words, one after another.
bool is_in_words(const BlockMatrix& matrix, CodeRange range) {
  return matrix.axis == 1 && matrix.stored_bits == range.bits && range.lowest == 0;
}

Value codes_in_panels(const BlockMatrix& matrix, CodeRange range) {
  const int64_t each = kWordBits / range.bits;
  const int64_t words = matrix.depth / each;
  const Value source =
      is_in_words(matrix, range) ? matrix.codes : folded(unpack_bits(matrix.codes, matrix.stored_bits));
  const auto* codes = constant_of(source)->data<uint8_t>();
  if (is_in_words(matrix, range)) {
    return in_panels<uint32_t>(matrix.lines, words, [=](int64_t column, int64_t row) {
      uint32_t word = 0;
      std::memcpy(&word, codes + (column * words + row) * sizeof word, sizeof word);
      return word;
    });
  }
  const int64_t row_step = matrix.axis == 1 ? 1 : matrix.lines;
  const int64_t column_step = matrix.axis == 1 ? matrix.depth : 1;
  return in_panels<uint32_t>(matrix.lines, words, [=](int64_t column, int64_t row) {
    const uint8_t* first = codes + row * each * row_step + column * column_step;
    return range.bits == 4 ? packed<uint32_t, 4>(first, row_step, range.lowest)
                           : packed<uint32_t, 8>(first, row_step, range.lowest);
  });
}

Value setting_in_panels(const BlockMatrix& matrix, const Value& setting, int less) {
  const Tensor numbers = constant_of(setting)->converted(DType::f32);
  const auto step = [&](int axis) { return setting.dim(axis) == 1 ? 0 : axis == 0 ? numbers.extents()[1] : 1; };
  return in_panels<float>(
      matrix.lines, matrix.blocks,
      [first = numbers.data<float>(), across = step(1 - matrix.axis), down = step(matrix.axis), less](
          int64_t column, int64_t block) { return first[column * across + block * down] - static_cast<float>(less); });
}

/// One sweep over a graph, which turns products into layers until it has packed its share of the weights.
class Packer {
 public:
  Packer(const Graph& graph, const Target& target) : target_(target), budget_(graph) {}

  bool has_stopped_short() const { return budget_.is_spent(); }

  Values as_layer(const Value& product) {
    if (!product.is(op::matmul) || product.dtype() != DType::f32 || product.operand(0).dtype() != DType::f32) return {};
    const Value& x = product.operand(0);
    const Value& weights = product.operand(1);
    if (weights.rank() != 2 || x.dim(-1) != weights.dim(0) || (budget_.is_spent() && !layers_.contains(weights)))
      return {};
    const bool is_transposed = weights.is(op::transpose) && weights.attributes().ints("perm")[0] == 1;
    const auto matrix = is_transposed ? block_matrix(weights.operand(0), 1) : block_matrix(weights, 0);
    if (!matrix) return {};
    const Value filled = pad(x, x.rank() - 1, 0, matrix->depth - x.dim(-1).constant(), "constant");
    if (!layers_.contains(weights)) layers_[weights] = layer_of(filled, *matrix);
    if (!layers_[weights]) return {};
    Values inputs = layers_[weights].node->inputs();
    inputs[0] = filled;
    return with_inputs(layers_[weights].node, inputs);
  }

  /// Tied embeddings are read from the panels of the product that shares them, so that they are in memory once.
  Values read_from_panels(const Value& rows) const {
    if (!rules::is_embedding(rows)) return {};
    const Tensor& table = *constant_of(rows.operand(0));
    const auto found = panels_.find(table.data());
    if (found == panels_.end()) return {};
    const auto& [source, lines, panels] = found->second;
    if (table.extents()[0] != lines || table.size() != source.size() || table.dtype() != source.dtype()) return {};
    const Value& indices = rows.operand(1);
    const Value panel = indices / number(indices, kPanelColumns);
    const Value size = size_value(panels.dim(1) * kPanelColumns);
    const Value is_inside =
        call(Fn::greater_equal, {indices, number(indices, 0)}) * call(Fn::less, {indices, size_value(lines)});
    const Value first = call(Fn::select, {is_inside, panel * size + (indices - panel * kPanelColumns), -size});
    const Value words = gather(flatten_from(panels, 0), unsqueeze(first, -1) + iota(panels.dim(1)) * kPanelColumns);
    return {is_real(words.dtype()) ? words : unpack_bits(words, CHAR_BIT)};
  }

 private:
  Value layer_of(const Value& x, const BlockMatrix& matrix) {
    const CodeRange range = range_of(matrix);
    const int64_t each = kWordBits / range.bits;
    if (matrix.depth / matrix.blocks % each != 0 || !rules::is_safe_factor(Fn::mul, matrix.scales)) return {};
    const std::optional<double> only_zero = uniform_number(matrix.zeros);
    const Value scales = setting_in_panels(matrix, matrix.scales, 0);
    const Value offsets = only_zero ? scalar(DType::f32, *only_zero - range.lowest)
                                    : setting_in_panels(matrix, matrix.zeros, range.lowest);
    const auto with_codes = [&](const Value& words) {
      return apply(op::block_quantized_dense, {x, words, zeros(DType::f32, {matrix.lines}), scales, offsets},
                   matrix.dequantized.attributes().with("bits", range.bits));
    };
    // Packing is the costly part, so the device is asked first, about a constant with no elements.
    const Extents extents{ceil_div(matrix.lines, kPanelColumns), matrix.depth / each, kPanelColumns};
    if (!target_.accepts(*with_codes(constant(Tensor::over(nullptr, DType::u32, extents))).node)) return {};
    const Value layer = with_codes(codes_in_panels(matrix, range));
    budget_.spend_on({layer});
    if (is_in_words(matrix, range) && matrix.codes.dtype() == DType::u8 &&
        matrix.scales.shape() == Shape{matrix.lines, matrix.blocks}) {
      for (const auto& [source, panels] : {std::pair(matrix.codes, layer.operand(kWeights)), {matrix.scales, scales}})
        panels_[constant_of(source)->data()] = {*constant_of(source), matrix.lines, panels};
    }
    return layer;
  }

  struct Copy {
    Tensor source;
    int64_t lines;
    Value panels;
  };

  const Target& target_;
  FoldBudget budget_;
  ValueMap<Value> layers_;              // the first with each matrix; none if it can't be packed
  std::map<const void*, Copy> panels_;  // by the elements of their source, which a reshaped constant shares
};

/// Some rows of the codes, less their lowest. Two share a byte where they can.
Value gather_codes(const BlockMatrix& matrix, const Shape& table, const Value& indices, int* lowest) {
  const CodeRange range = range_of(matrix);
  const Value codes = reshape(matrix.codes, table);
  if (range.bits == CHAR_BIT || table[1].constant() % 2 != 0) return gather(codes, indices);
  const Tensor pairs(DType::u8, {table[0].constant(), table[1].constant() / 2});
  const auto* next = constant_of(codes)->data<uint8_t>();
  for (uint8_t& pair : std::span(pairs.data<uint8_t>(), pairs.size()))
    pair = packed<uint8_t, 4>(std::exchange(next, next + 2), 1, range.lowest);
  *lowest = range.lowest;
  return unpack_bits(gather(constant(pairs), indices), range.bits);
}

/// Only the rows that are looked up are dequantised.
Values gather_before_dequantizing(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::gather) || node->attributes().integer("axis") != 0 || !node->input(1).is(op::check_index))
    return {};
  const Value& table = node->input(0);
  const Value& indices = node->input(1);
  std::optional<BlockMatrix> matrix = block_matrix(table, 1);
  if (!matrix) matrix = block_matrix(table, 0);
  if (!matrix || matrix->stored_bits != CHAR_BIT || indices.attributes().shape("extent")[0] != table.dim(0)) return {};
  const bool has_rows_of_blocks = matrix->axis == 1;
  const int64_t block = matrix->depth / matrix->blocks;
  const Shape stored = has_rows_of_blocks ? Shape{matrix->lines, matrix->depth} : Shape{matrix->depth, matrix->lines};
  const Shape in_blocks = has_rows_of_blocks ? Shape{matrix->blocks, block} : Shape{matrix->lines, 1};
  const Value places = has_rows_of_blocks ? indices : indices / size_value(block);
  const auto setting = [&](const Value& x) { return unsqueeze(x.dim(0) == 1 ? squeeze(x, 0) : gather(x, places), -1); };
  int lowest = 0;
  const Value codes = reshape(gather_codes(*matrix, stored, indices, &lowest), indices.shape() + in_blocks);
  const Value rows = dequantize(codes, setting(matrix->scales), cast(setting(matrix->zeros), table.dtype()) + -lowest);
  return {slice(flatten_from(rows, indices.rank()), -1, 0, table.dim(1))};
}

Values take_in_bias(const NodePtr& node, const Uses& uses) {
  const auto is_layer = [&](const Value& x) { return x.is(op::block_quantized_dense) && uses.read_once(x); };
  if (std::ranges::none_of(node->inputs(), is_layer)) return {};
  const std::optional<rules::ChannelStep> step = rules::match_channel_step(*node);
  if (!step || !step->shifts() || has_epilogue(*step->operand.node)) return {};
  Values inputs = step->operand.node->inputs();
  inputs[kBias] = folded(call(step->fn, {inputs[kBias], step->channels}));
  return with_inputs(step->operand.node, inputs);
}

}  // namespace

void keep_weights_quantized(Graph& graph, const Target& target) {
  const auto dequantizes = [](const NodePtr& node) { return node->is(op::dequantize); };
  if (std::ranges::none_of(sorted_nodes(graph.outputs), dequantizes)) return;
  for (bool is_left = true; is_left;) {
    Packer packer(graph, target);
    if (!rewrite(graph, [&](const NodePtr& node, const Uses&) { return packer.as_layer({node, 0}); })) break;
    rewrite(graph, [&](const NodePtr& node, const Uses&) { return packer.read_from_panels({node, 0}); });
    is_left = packer.has_stopped_short();
  }
  rewrite(graph, std::vector<Rule>{gather_before_dequantizing, take_in_bias});
}

}  // namespace cntk
