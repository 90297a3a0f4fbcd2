#include "passes/passes.h"

#include <set>

#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "passes/sparse_inputs.h"
#include "support/cases.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

using Pass = std::function<void(Graph&)>;

const std::vector<std::pair<std::string, Pass>>& passes() {
  static const std::vector<std::pair<std::string, Pass>> all{
      {"prune_scans", prune_scans},
      {"recognize", recognize},
      {"simplify", [](Graph& graph) { simplify(graph, {[](const Node&) { return true; }}); }},
      {"fuse_gathers", [](Graph& graph) { fuse_gathers(graph, {[](const Node&) { return true; }}); }},
      {"bound_attention_masks", bound_attention_masks},
      {"extend_earlier_joins", extend_earlier_joins},
      {"fuse_epilogues", [](Graph& graph) { fuse_epilogues(graph, {}); }},
      {"merge_sibling_layers", merge_sibling_layers},
      {"stack_scans", [](Graph& graph) { stack_scans(graph, {.overlaps_stages = [](const Node&) { return true; }}); }},
      {"fuse_elementwise", fuse_elementwise},
      {"decompose_declined",
       [](Graph& graph) {
         decompose_declined(graph, {[](const Node& node) { return node.attributes().has("body"); }});
       }},
      {"align_hidden_layers", align_hidden_layers},
      {"sum_in_maps", [](Graph& graph) { sum_in_maps(graph, {[](const Node&) { return true; }}); }}};
  return all;
}

TEST(Passes, EachKeepsTheResultsAloneAndInTurn) {
  for (const Case& entry : all_cases()) {
    const ModelGraph model = entry.model(DType::f64);
    const Feeds feeds(model, {3, 1, 4});
    const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
    Graph in_turn = model.graph;
    for (const auto& [name, pass] : passes()) {
      Graph alone = model.graph;
      for (Graph* graph : {&alone, &in_turn}) {
        pass(*graph);
        const std::vector<Tensor> found = evaluate(*graph, feeds.tensors, feeds.sizes);
        for (size_t i = 0; i < found.size(); ++i)
          EXPECT_TRUE(is_close(found[i], expected[i], 1e-12)) << entry.name << " after " << name;
      }
    }
  }
}

/// For a device that has a kernel for everything.
Graph optimised(ModelGraph model, DType precision = DType::f32) {
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    if (model.inputs[i].sparse) take_as_sparse(model, i);
  }
  optimize(model.graph, {[](const Node&) { return true; }, precision});
  return model.graph;
}

Graph optimised(std::string_view name) { return optimised(case_called(name).model()); }

TEST(Passes, AResidualNetworkBecomesItsLayersAndOneChangeOfLayout) {
  const Graph graph = optimised("residual_network");
  EXPECT_EQ(count_of(graph, "ConvNHWC"), 3);
  EXPECT_EQ(count_of(graph, "Elementwise"), 0);
  EXPECT_EQ(count_of(graph, "Transpose"), 1);
}

TEST(Passes, GroupNormalisationKeepsChannelsLast) {
  const Graph graph = optimised("convolutions_with_group_norms");
  EXPECT_EQ(count_of(graph, "Transpose"), 2);
  EXPECT_EQ(count_of(graph, "Elementwise"), 1);
}

TEST(Passes, NormalisationBiasResidualAndActivationGoIntoProducts) {
  const Graph graph = optimised("dense_with_relu");
  EXPECT_EQ(count_of(graph, "Dense"), 3);
  EXPECT_EQ(count_of(graph, "Elementwise"), 0);
}

TEST(Passes, LayersThatShareAnOperandBecomeOneAndSoDoesTheirArithmetic) {
  const Graph graph = optimised("sibling_layers");
  EXPECT_EQ(count_of(graph, "Dense"), 1);
  EXPECT_EQ(count_of(graph, "Elementwise"), 1);
  EXPECT_EQ(count_of(graph, "Slice"), 0);
}

TEST(Passes, WeightsInBlocksStayPackedAndTakeInTheirEpilogues) {
  const Graph graph = optimised("block_quantized");
  EXPECT_EQ(count_of(graph, "BlockQuantizedDense"), 3);
  EXPECT_EQ(count_of(graph, "Elementwise"), 0);
  EXPECT_EQ(graph.outputs[0].attributes().integer("bits"), 8);
  EXPECT_EQ(graph.outputs[1].attributes().integer("bits"), 4);

  const ModelGraph model = case_called("block_quantized").model();
  const Feeds feeds(model, {3, 1});
  const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
  Graph packed = model.graph;
  optimize(packed, {[](const Node&) { return true; }});
  const std::vector<Tensor> found = evaluate(packed, feeds.tensors, feeds.sizes);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_close(found[i], expected[i], 2e-5));
}

TEST(Passes, QuantisedTablesStayPackedAndTiedOnesAreKeptOnce) {
  const Graph graph = optimised("block_quantized_look_ups");
  std::set<const void*> seen;
  std::multiset<size_t> large;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    const Tensor* tensor = constant_of({node, 0});
    if (tensor != nullptr && tensor->bytes() > 300 && seen.insert(tensor->data()).second) large.insert(tensor->bytes());
  }
  // Bytes; pairs of codes and their scales; and two panels of scales and of codes.
  EXPECT_EQ(large, (std::multiset<size_t>{320, 384, 768, 1024, 2048}));
}

TEST(Passes, SiblingsInBlocksAreMergedIfTheyAreWholePanelsQuantisedAlike) {
  const auto siblings = [](Builder& b) {
    const Value x = b.batch({32});
    const auto layer = [&](int64_t columns, int64_t blocks, bool has_zeros, double highest = 15) {
      const auto codes = [&](int64_t block) {
        return cast(call(Fn::sigmoid, {b.weights({columns, blocks, block}) * 3}) * highest, DType::u8);
      };
      const Value weights =
          dequantize(codes(32 / blocks), b.weights({columns, blocks, 1}), has_zeros ? codes(1) : scalar(DType::u8, 8));
      const Value y = matmul(x, transpose(reshape(weights, {columns, 32}), {1, 0})) + b.weights({columns});
      return y * y;
    };
    return Values{layer(64, 2, true), layer(64, 2, false), layer(128, 2, true),    layer(128, 2, false),
                  layer(70, 2, true), layer(64, 4, true),  layer(64, 2, true, 255)};
  };
  const ModelGraph model = Case{"", siblings}.model();
  const Graph graph = optimised(model);
  EXPECT_EQ(count_of(graph, "BlockQuantizedDense"), 5);
  const Feeds feeds(model, {3});
  const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
  const std::vector<Tensor> found = evaluate(graph, feeds.tensors, feeds.sizes);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_close(found[i], expected[i], 2e-5));
}

TEST(Passes, EachJoinOfADenseBlockExtendsTheLast) {
  const Graph graph = optimised("densely_connected");
  EXPECT_EQ(graph.outputs[0].operand(0).node->inputs().size(), 2);
  EXPECT_EQ(graph.outputs[1].operand(0).node->inputs().size(), 3);
}

TEST(Passes, InHalfPrecisionOnlyHiddenLayersAreWidened) {
  Builder b;
  const Value hidden = call(Fn::sigmoid, {matmul(b.batch({30}), b.matrix(30, 200))});
  const Graph graph = optimised(b.finish({matmul(hidden, b.matrix(200, 10))}), DType::f16);
  EXPECT_EQ(graph.outputs[0].dim(-1), 10);
  EXPECT_EQ(graph.outputs[0].operand(0).dim(-1), 256);
}

TEST(Passes, AMapTakesInTheSumsOfItsResult) {
  Builder b;
  const Value y = b.batch({8});
  const Graph graph = optimised(b.finish(column_sums(y * b.batch({8}), y, moments(y)[0])));
  EXPECT_EQ(count_of(graph, "SummedMap"), 0) << "the centres come after the map";
  const Value centers = moments(y)[0];
  const Value mapped = y * y;
  Graph in_order{{y}, {centers, column_sums(mapped, y, centers)[1], mapped}};
  sum_in_maps(in_order, {[](const Node&) { return true; }});
  EXPECT_EQ(in_order.outputs[1].node, in_order.outputs[2].node);
}

TEST(Passes, SparseAndOneHotProductsBecomeLookups) {
  EXPECT_EQ(count_of(optimised("embedding"), "Lookup"), 1);
  EXPECT_EQ(count_of(optimised("embedding"), "Dense"), 0);
  EXPECT_EQ(count_of(optimised("embedding_by_index"), "Dense"), 0);
  EXPECT_EQ(count_of(optimised("one_hot_product"), "Gather"), 1);
  EXPECT_EQ(count_of(optimised("one_hot_product"), "Dense"), 0);
}

TEST(Passes, ACellKeepsOneProductForItsGatesAndOneForItsProjection) {
  const Graph graph = optimised("projected_lstm");
  EXPECT_EQ(count_of(graph, "Dense"), 3);
  EXPECT_EQ(count_of(graph.outputs[0].attributes().graph("body"), "Dense"), 2);
}

TEST(Passes, SpelledActivationsGoIntoTheirLayersAndLookalikesDoNot) {
  const Graph graph = optimised("spelled_activations");
  const std::array wanted{Fn::gelu, Fn::gelu_tanh, Fn::silu, Fn::hard_swish, Fn::relu6};
  for (size_t i = 0; i < wanted.size(); ++i) EXPECT_EQ(activation_of(*graph.outputs[i].node), wanted[i]);
  for (const char* name : {"gelu", "silu"})
    EXPECT_FALSE(to_string(optimised("nearly_activations")).find(name) != std::string::npos);
}

TEST(Passes, SpelledNormalizationsTakeInTheirScaleAndBias) {
  EXPECT_EQ(count_of(optimised("spelled_normalizations"), "Normalize"), 4);
  EXPECT_EQ(count_of(optimised("spelled_normalizations"), "Elementwise"), 0);
}

TEST(Passes, AttentionIsFoundInEachSpelling) {
  for (const char* name :
       {"encoder", "decoder", "decoder_step", "guarded_attention", "wide_single_head", "spoilt_attention"}) {
    EXPECT_EQ(count_of(optimised(name), "Attention"), 1) << name;
    EXPECT_EQ(count_of(optimised(name), "MatMul"), 0) << name;
  }
}

TEST(Passes, AttentionIsLinearInMemoryWhateverItsMask) {
  constexpr int64_t kLength = 100'000;
  Sizes sizes;
  sizes.set(kBatch, 1);
  sizes.set("length", kLength);
  for (const char* name : {"attention_replacing_scores", "attention_in_other_spellings"}) {
    ModelGraph model = case_called(name).model();
    // That one's bias is an input, and as large as the scores.
    if (std::string_view(name).ends_with("spellings")) model.graph.outputs.erase(model.graph.outputs.begin());
    for (const NodePtr& node : sorted_nodes(optimised(model).outputs))
      EXPECT_LE(product(node->types()[0].shape).evaluate(sizes), 256 * kLength) << name << node->operation().name;
  }
}

TEST(Passes, AnEncoderReadsItsHeadsFromOneProjection) {
  const Graph graph = optimised("encoder");
  EXPECT_EQ(count_of(graph, "Dense"), 4);
  EXPECT_EQ(count_of(graph, "Transpose") + count_of(graph, "Slice"), 0);
}

TEST(Passes, QuantizedProductsMultiplyBytesAndPassThemOn) {
  EXPECT_EQ(count_of(optimised("quantized_dense"), "QuantizedLayer"), 2);
  EXPECT_EQ(count_of(optimised("quantized_dense"), "Quantize"), 1);
  EXPECT_EQ(count_of(optimised("quantized_convolutions"), "QuantizedLayer"), 4);
  EXPECT_EQ(count_of(optimised("quantized_convolutions"), "Transpose"), 2);
  EXPECT_EQ(optimised("dynamically_quantized").outputs[0].node->operation().name, "QuantizedLayer");
}

TEST(Passes, EqualExpressionsAreShared) {
  Builder b;
  const Value x = b.batch({4});
  const Value weights = b.matrix(4, 4);
  const Graph graph = optimised(b.finish({matmul(x, weights * 2), matmul(x, weights * 2)}));
  EXPECT_EQ(graph.outputs[0], graph.outputs[1]);
  EXPECT_EQ(count_of(graph, "Elementwise"), 0);
}

TEST(Passes, RecurrentLayersAreStackedOnlyWhereTheDeviceOverlapsThemAndFramesSuffice) {
  for (const bool overlaps : {false, true}) {
    ModelGraph model = case_called("stacked_layers").model();
    optimize(model.graph, {[](const Node&) { return true; }, DType::f32, [&](const Node&) { return overlaps; }});
    // The last layer begins from the first one's final state.
    EXPECT_EQ(count_of(model.graph, "Scan"), overlaps ? 2 : 4);
  }
}

TEST(Passes, ALayerThatFeedsAResidualGivesBytesAndRealsAtOnce) {
  const Graph graph = optimised("quantized_real_residual");
  EXPECT_EQ(count_of(graph, "QuantizedLayer"), 2);
  EXPECT_EQ(count_of(graph, "Quantize"), 1);
}

TEST(Passes, AWeightOutOfRangeForHalfPrecisionIsNamed) {
  Builder b;
  const ModelGraph model = b.finish({matmul(b.batch({4}), b.matrix(4, 4) * 1e6)});
  EXPECT_TRUE(fails_with("node y0: the weight", [&] { optimised(model, DType::f16); }));
  EXPECT_NO_THROW(optimised(model, DType::bf16));
}

}  // namespace
}  // namespace cntk::test
