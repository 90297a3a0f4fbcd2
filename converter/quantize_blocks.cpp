#include "converter/quantize_blocks.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "converter/repeated_fields.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"

namespace cntk::converter {
namespace {

constexpr std::string_view kMicrosoft = "com.microsoft";

void import_microsoft(onnx::Model& model) {
  if (std::ranges::count(model.opsets(), kMicrosoft, &onnx::Model::Opset::domain) != 0) return;
  onnx::Model::Opset& opset = *model.add_opsets();
  opset.set_domain(std::string(kMicrosoft));
  opset.set_version(1);
}

float factor_of(const onnx::NodeData& layer, std::string_view name) {
  const onnx::AttributeData* found = attribute_of(layer, name);
  return found == nullptr ? 1 : found->real();
}

/// A layer's weights as lines: the rows of a table, or the weights of each output of a product.
struct Lines {
  Lines(const onnx::NodeData& layer, const Constants& constants)
      : tensor(weights_of(layer, constants)),
        are_rows(layer.operation() == "Gather" || integer_of(layer, "transB", 0) != 0),
        count(tensor->extents(are_rows ? 0 : 1)),
        length(tensor->extents(are_rows ? 1 : 0)) {}

  /// Copies some numbers of a line from the tensor's elements.
  void read(const Tensor& elements, int64_t line, int64_t first, std::span<float> to) const {
    const float* from = elements.data<float>() + (are_rows ? line * length + first : first * count + line);
    for (size_t i = 0; i < to.size(); ++i) to[i] = from[are_rows ? i : i * count];
  }

  /// Exporters often store tied embeddings twice, once transposed.
  bool equals(const Lines& other) const {
    if (count != other.count || length != other.length) return false;
    if (tensor == other.tensor && are_rows == other.are_rows) return true;
    if (are_rows == other.are_rows) return !tensor->raw().empty() && tensor->raw() == other.tensor->raw();
    const Tensor ours = onnx::read_tensor(*tensor);
    const Tensor theirs = onnx::read_tensor(*other.tensor);
    std::vector<float> a(length), b(length);
    for (int64_t line = 0; line < count && a == b; ++line) {
      read(ours, line, 0, a);
      other.read(theirs, line, 0, b);
    }
    return a == b;
  }

  const onnx::TensorData* tensor;
  bool are_rows;
  int64_t count, length;
};

/// Other tables hold positions or rotary angles, which need more than 4 bits and are a small part of a model.
bool is_vocabulary(const Lines& table) {
  constexpr int64_t kMostPositions = 4096;
  constexpr int64_t kMostAngles = 256;
  return table.count > kMostPositions && table.length > kMostAngles;
}

/// To the nearest of the integers that `bits` hold.
float nearest_code(float x, int64_t bits) {
  constexpr float kRounder = 0x1.8p23F;
  const auto half = static_cast<float>(1 << (bits - 1));
  return (std::min(std::max(x, -half), half - 1) + kRounder) - kRounder;
}

/// Writes a block's codes, and gives its scale. The largest weight goes to the negative end, which has a code more.
/// Of a few roundings near that one, it takes the one whose least-squares scale leaves the least error.
float quantize_block(std::span<const float> weights, int64_t bits, uint8_t* codes) {
  constexpr std::array<float, 8> kStretches{0, -1, -0.6F, -0.4F, -0.2F, 0.2F, 0.4F, 0.7F};
  const int middle = 1 << (bits - 1);
  float peak = 0;
  for (const float weight : weights) {
    if (!std::isfinite(weight)) fail("a weight is {}", weight);
    if (std::abs(weight) > std::abs(peak)) peak = weight;
  }
  const float unit = std::isnormal(peak) ? 1 / peak : 0;
  std::array<float, kStretches.size()> factors{}, products{}, squares{};
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = -(static_cast<float>(middle) + kStretches[i]);
  for (const float weight : weights) {
    for (size_t i = 0; i < factors.size(); ++i) {
      const float code = nearest_code(weight * unit * factors[i], bits);
      products[i] += weight * unit * code;
      squares[i] += code * code;
    }
  }
  const auto gain = [&](size_t i) { return double{products[i]} * products[i] / std::max(squares[i], 1.0F); };
  size_t best = 0;
  for (size_t i = 1; i < factors.size(); ++i) best = gain(i) > gain(best) ? i : best;
  for (size_t i = 0; i < weights.size(); ++i) {
    const int code = static_cast<int>(nearest_code(weights[i] * unit * factors[best], bits)) + middle;
    codes[i * bits / CHAR_BIT] |= code << (i * bits % CHAR_BIT);
  }
  return products[best] / std::max(squares[best], 1.0F) * peak;
}

class BlockQuantizer {
 public:
  BlockQuantizer(const onnx::Model& model, const std::map<std::string, int64_t>& bits_of_layers,
                 const BlockSettings& settings)
      : editor_(model), settings_(settings) {
    layers_of(model, [&](const onnx::NodeData& layer, const Constants& constants) {
      const auto bits = bits_of_layers.find(key_of(layer));
      if (bits == bits_of_layers.end() || !can_quantize_in_blocks(layer, constants)) return false;
      const Lines lines(layer, constants);
      const bool is_table = layer.operation() == "Gather";
      Matrix& matrix = matrix_of(lines, is_table);
      matrix.bits = std::max(matrix.bits, is_table && !is_vocabulary(lines) ? CHAR_BIT : bits->second);
      matrix_numbers_[{key_of(layer), lines.tensor}] = &matrix - matrices_.data();
      return true;
    });
  }

  onnx::Model run() {
    onnx::Model result = editor_.run([&](onnx::NodeData node, const Constants& constants) {
      const onnx::TensorData* weights = weights_of(node, constants);
      const auto found = weights == nullptr ? matrix_numbers_.end() : matrix_numbers_.find({key_of(node), weights});
      if (found == matrix_numbers_.end()) return void(editor_.add(std::move(node)));
      Matrix& matrix = matrices_[found->second];
      const bool is_table = node.operation() == "Gather";
      if (matrix.codes.empty())
        with_context(quote(key_of(node)), [&] { store(matrix, node.inputs(is_table ? 0 : 1)); });
      is_table ? look_up(node, matrix) : multiply(node, matrix);
    });
    import_microsoft(result);
    return result;
  }

 private:
  struct Matrix {
    Lines lines;
    bool is_table;
    int64_t bits = 0;
    std::string codes, scales;  ///< their names, once they are stored
  };

  /// Elements are compared only with a table's, so that the time stays linear in the number of layers.
  Matrix& matrix_of(const Lines& lines, bool is_table) {
    const auto found = std::ranges::find_if(matrices_, [&](const Matrix& each) {
      return (is_table || each.is_table || each.lines.tensor == lines.tensor) && each.lines.equals(lines);
    });
    return found != matrices_.end() ? *found : matrices_.emplace_back(Matrix{lines, is_table});
  }

  int64_t blocks_of(const Matrix& matrix) const { return ceil_div(matrix.lines.length, settings_.size); }

  void store(Matrix& matrix, const std::string& name) {
    const Lines& lines = matrix.lines;
    const int64_t size = settings_.size;
    const int64_t blocks = blocks_of(matrix);
    const int64_t bytes = size * matrix.bits / CHAR_BIT;
    const Tensor elements = onnx::read_tensor(*lines.tensor);
    const Tensor codes = Tensor::filled(DType::u8, {lines.count, blocks, bytes}, 0);
    const Tensor scales(DType::f32, {lines.count, blocks});
    pool_.for_ranges(blocks, lines.count * size, [&](int64_t first, int64_t last) {
      for (int64_t block = first; block < last; ++block) {
        std::vector<float> weights(size);
        for (int64_t line = 0, place = block; line < lines.count; ++line, place += blocks) {
          lines.read(elements, line, block * size,
                     std::span(weights).first(std::min(size, lines.length - block * size)));
          scales.data<float>()[place] = quantize_block(weights, matrix.bits, codes.data<uint8_t>() + place * bytes);
        }
      }
    });
    matrix.codes = editor_.add_constant(format("{}/int{}", name, matrix.bits), codes);
    matrix.scales = editor_.add_constant(name + "/scales", scales);
  }

  onnx::NodeData& add_layer(std::string_view operation, const Names& inputs, const std::string& result,
                            const onnx::NodeData& layer, const Matrix& matrix) {
    onnx::NodeData& node = editor_.add(operation, inputs, {result});
    node.set_domain(std::string(kMicrosoft));
    node.set_name(layer.name());
    add_attribute(node, "bits", matrix.bits);
    add_attribute(node, "block_size", settings_.size);
    return node;
  }

  void multiply(const onnx::NodeData& layer, const Matrix& matrix) {
    const std::string& name = layer.outputs(0);
    const auto scaled = [&](const std::string& x, std::string_view attribute) {
      const float factor = factor_of(layer, attribute);
      if (factor == 1) return x;
      const std::string number =
          editor_.add_constant(format("{}/{}", name, attribute), Tensor::filled(DType::f32, {}, factor));
      return editor_.compute("Mul", {x, number}, number + "/scaled");
    };
    const bool has_bias = layer.inputs_size() > 2 && !layer.inputs(2).empty() && factor_of(layer, "beta") != 0;
    const std::string product = has_bias ? editor_.unique_name(name + "/product") : name;
    onnx::NodeData& node = add_layer("MatMulNBits", {scaled(layer.inputs(0), "alpha"), matrix.codes, matrix.scales},
                                     product, layer, matrix);
    add_attribute(node, "K", matrix.lines.length);
    add_attribute(node, "N", matrix.lines.count);
    add_attribute(node, "accuracy_level", settings_.accuracy_level);
    if (has_bias) editor_.add("Add", {product, scaled(layer.inputs(2), "beta")}, {name});
  }

  void look_up(const onnx::NodeData& layer, const Matrix& matrix) {
    const std::string& name = layer.outputs(0);
    const auto integers = [&](const Ints& values, Extents extents) {
      return editor_.add_constant(name + "/setting", Tensor::of(values).reshaped(std::move(extents)));
    };
    // GatherBlockQuantized may take an index out of range for a row of zeros, where Gather fails.
    const std::string all = editor_.compute(
        "Range", {integers({0}, {}), integers({matrix.lines.count}, {}), integers({1}, {})}, name + "/all");
    const std::string indices = editor_.compute("Gather", {all, layer.inputs(1)}, name + "/indices");
    const std::string table = editor_.compute("Reshape", {matrix.codes, integers({0, -1}, {2})}, name + "/table");
    const bool is_ragged = matrix.lines.length % settings_.size != 0;
    const std::string rows = is_ragged ? editor_.unique_name(name + "/padded") : name;
    add_layer("GatherBlockQuantized", {table, indices, matrix.scales}, rows, layer, matrix);
    if (is_ragged)
      editor_.add("Slice", {rows, integers({0}, {1}), integers({matrix.lines.length}, {1}), integers({-1}, {1})},
                  {name});
  }

  GraphEditor editor_;
  const BlockSettings& settings_;
  ThreadPool pool_{available_cores()};
  std::vector<Matrix> matrices_;
  /// By the key and the weights of a layer: two branches may use the same key.
  std::map<std::pair<std::string, const onnx::TensorData*>, size_t> matrix_numbers_;
};

}  // namespace

bool can_quantize_in_blocks(const onnx::NodeData& layer, const Constants& constants) {
  if (layer.inputs_size() < 2) return false;
  const std::string& operation = layer.operation();
  if (operation == "Gather") return true;
  return (operation == "MatMul" || operation == "Gemm" || operation == "FusedMatMul") &&
         constants.find(layer.inputs(0)) == nullptr && weights_of(layer, constants)->extents_size() == 2 &&
         std::ranges::none_of(std::array{"transA", "transBatchA", "transBatchB"},
                              [&](const char* flag) { return integer_of(layer, flag, 0) != 0; });
}

void fuse_transposed_weights(onnx::Model& model) {
  onnx::GraphData& graph = *model.mutable_graph();
  const Constants constants(graph);
  std::map<std::string, std::string> matrices;  // by the name of their transposes
  NameSet read;
  for (onnx::NodeData& node : *graph.mutable_nodes()) {
    const bool is_standard = onnx::is_standard(node.domain()) && node.outputs_size() == 1;
    if (is_standard && node.operation() == "Transpose" && node.inputs_size() == 1) {
      const onnx::TensorData* matrix = constants.find(node.inputs(0));
      const onnx::AttributeData* order = attribute_of(node, "perm");
      if (matrix != nullptr && matrix->extents_size() == 2 &&
          (order == nullptr || std::ranges::equal(order->integers(), Ints{1, 0})))
        matrices[node.outputs(0)] = node.inputs(0);
    }
    if (is_standard && node.operation() == "MatMul" && node.inputs_size() == 2 && matrices.contains(node.inputs(1))) {
      node.set_inputs(1, matrices[node.inputs(1)]);
      node.set_operation("FusedMatMul");
      node.set_domain(std::string(kMicrosoft));
      add_attribute(node, "transB", int64_t{1});
    }
    for (const std::string& name : reads_of(node)) read.insert(name);
  }
  for (const onnx::Declaration& output : graph.outputs()) read.insert(output.name());
  remove_where(*graph.mutable_nodes(), [&](const onnx::NodeData& node) {
    return node.outputs_size() == 1 && matrices.contains(node.outputs(0)) && !read.contains(node.outputs(0));
  });
  import_microsoft(model);
}

onnx::Model quantized_in_blocks(const onnx::Model& model, const std::map<std::string, int64_t>& bits_of_layers,
                                const BlockSettings& settings) {
  return BlockQuantizer(model, bits_of_layers, settings).run();
}

}  // namespace cntk::converter
