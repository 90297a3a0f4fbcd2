// Needs no GPU.
#include <set>

#include "cuda/cell_code.h"
#include "cuda/cell_weights.h"
#include "cuda/compiler.h"
#include "cuda/decoder_layers.h"
#include "cuda/device.h"
#include "cuda/embedded.h"
#include "cuda/engine_trial.h"
#include "cuda/gemm_mma.h"
#include "cuda/gemm_skinny.h"
#include "cuda/gemm_sm90_tma.h"
#include "cuda/generic_kernel.h"
#include "cuda/kernels.h"
#include "cuda/map_launch.h"
#include "ops/attention.h"
#include "ops/attention_masks.h"
#include "ops/control.h"
#include "ops/kv_cache.h"
#include "ops/scan.h"
#include "passes/kv_cache.h"
#include "support/cases.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

void collect_layer_sources(const Call& call, const cuda::Chip& chip, std::set<std::string>& sources) {
  const cuda::LayerProblem problem(call);
  const bool is_wide = problem.columns > 32;
  sources.insert((is_wide ? cuda::GemmMma{32, 32, 1} : cuda::GemmMma{16, 16, 8}).source(problem));
  const cuda::GemmSm90Tma ring = is_wide ? cuda::GemmSm90Tma{2, 128, 64} : cuda::GemmSm90Tma{1, 32, 32};
  if (cuda::GemmSm90Tma::takes(problem, chip)) sources.insert(ring.within(chip.shared_bytes).source(*call.node));
}

void collect_decoder_sources(const Node& node, const cuda::Chip& chip, std::set<std::string>& sources) {
  const cuda::GemmSkinny skinny(node, chip);
  for (const int64_t rows : {1, 16}) {
    if (skinny.takes(rows)) sources.insert(skinny.source(rows));
  }
  if (node.attributes().has("bits")) sources.insert(cuda::widening_source(node.input(0).dtype()));
}

void collect_sources(const Graph& graph, Sizes sizes, const cuda::Chip& chip, std::set<std::string>& sources) {
  sizes.set(kRows, 2);
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    const Operation& operation = node->operation();
    if (node->attributes().has("measured")) sizes.set(node->attributes().text("measured"), 5);
    if (node->is(op::step_loop)) collect_sources(node->attributes().graph("body"), sizes, chip, sources);
    if (is_control(*node)) continue;
    const Call call(*node, sizes);
    const auto is_empty = [](const Extents& extents) { return element_count(extents) == 0; };
    if (std::ranges::any_of(call.in, is_empty) || lacks_mask_rows(call)) continue;
    if (cuda::accepts_decoder_layer(*node, chip)) {
      collect_decoder_sources(*node, chip, sources);
    } else if (cuda::accepts_layer(*node, chip)) {
      collect_layer_sources(call, chip, sources);
    } else if (cuda::accepts_cell(*node, chip)) {
      const DType weights = node->attributes().has("weights") && chip.has_wide_products()
                                ? node->attributes().dtype("weights")
                                : DType::f32;
      const cuda::CellCode code(*node, weights);
      using enum cuda::CellLayout::Aim;
      sources.insert(code.source({code.cell(), weights, chip, is_half(weights) ? throughput : latency}));
      if (code.cell().has_fed_weights)
        sources.insert(cuda::CellWeights(code.cell(), weights).packing_source(node->inputs().size()));
    } else if (cuda::accepts_columns(*node)) {
      for (const std::string& source : cuda::column_sources(*node)) sources.insert(source);
    } else if (operation.maps != nullptr) {
      for (const StridedMap& map : operation.maps(call)) {
        const bool is_fixed = cuda::has_fixed_rows(*node);
        sources.insert(cuda::MapCode(map, is_fixed, cuda::MapCode::widest_run(map, is_fixed)).source);
      }
    } else if (cuda::has_row_kernel(*node) || (operation.portable != nullptr && !cuda::accepts(*node, chip))) {
      sources.insert(cuda::ItemCode(call, chip).source);
      if (cuda::ItemCode(call, chip).scratch_bytes > 0)
        sources.insert(cuda::ItemCode(call, chip, cuda::ItemCode::Purpose::survey).source);
    }
  }
}

std::set<std::string> sources_of(const Case& entry, const cuda::Chip& chip) {
  std::set<std::string> sources;
  for (const DType precision : {DType::f32, DType::f16}) {
    ModelGraph model = entry.model();
    const Feeds feeds(model, Ints(16, 3));
    const Target target{[&](const Node& node) { return cuda::accepts(node, chip); }, precision,
                        [&](const Node& scan) { return cuda::keeps_cell_on_chip(scan, precision, chip); }};
    if (has_presents(model)) keep_caches_in_place(model, target);
    optimize(model.graph, target);
    collect_sources(model.graph, feeds.sizes, chip, sources);
  }
  return sources;
}

TEST(GeneratedCode, CompilesForEveryCase) {
  const cuda::Chip hopper;
  std::set<std::string> compiled;
  for (const Case& entry : all_cases()) {
    for (const std::string& source : sources_of(entry, hopper)) {
      if (compiled.insert(source).second) {
        EXPECT_NE(source.find("await_turn();"), std::string::npos) << entry.name;
        ASSERT_NO_THROW(cuda::compile(source, hopper.architecture)) << entry.name;
      }
    }
  }
  EXPECT_GT(compiled.size(), all_cases().size());
}

TEST(GeneratedCode, CompilesForOlderAndNewerCards) {
  for (const cuda::Chip& chip : {cuda::Chip{75, 14, 64 << 10}, cuda::Chip{120, 20, 99 << 10}}) {
    for (const char* name : {"gru", "decoder_prompt", "gated_decoder", "long_guarded_attention"}) {
      for (const std::string& source : sources_of(case_called(name), chip))
        ASSERT_NO_THROW(cuda::compile(source, chip.architecture)) << name << " on sm_" << chip.architecture;
    }
  }
}

TEST(GeneratedCode, ADecodersLayerIsSixKernels) {
  ModelGraph model = case_called("gated_decoder").model();
  const Target target{[](const Node& node) { return cuda::accepts(node, {}); }, DType::f16};
  keep_caches_in_place(model, target);
  optimize(model.graph, target);
  std::vector<std::string_view> kernels;
  for (const NodePtr& node : sorted_nodes({model.graph.outputs[0]})) {
    if (!node->inputs().empty() && !node->is(op::cache_table)) kernels.emplace_back(node->operation().name);
  }
  EXPECT_EQ(kernels, (std::vector<std::string_view>{"FusedDense", "CacheAppend", "Attention", "FusedDense",
                                                    "FusedDense", "FusedDense"}));
}

TEST(GeneratedCode, CompilesForMovingBytes) {
  for (const std::string_view text : {cuda::fetch_text, cuda::copy_text, cuda::copy_all_text, cuda::copy_matrices_text,
                                      cuda::fill_text, cuda::pad_matrix_text, cuda::pack_weights_text})
    EXPECT_NO_THROW(cuda::compile(std::string(text), 90));
}

TEST(GeneratedCode, CompilesForTryingAndRepairingEngines) {
  for (const DType type : {DType::f64, DType::f32, DType::bf16}) {
    for (const std::string& source : cuda::EngineTrial::sources(type)) EXPECT_NO_THROW(cuda::compile(source, 90));
  }
  ModelGraph model = case_called("convolution_aligned").model();
  simplify(model.graph, {[](const Node&) { return true; }});
  for (const NodePtr& node : sorted_nodes(model.graph.outputs)) {
    if (!node->is(op::conv_nhwc)) continue;
    const cuda::ItemCode code(Call(*node, Feeds(model, {1}).sizes), {}, cuda::ItemCode::Purpose::repair);
    EXPECT_NO_THROW(cuda::compile(code.source, 90));
  }
}

TEST(GeneratedCode, AnUnknownCardIsRefusedAtOnce) {
  EXPECT_TRUE(
      fails_with("the Future 9000 (sm_990) is not among", [] { cuda::check_can_compile_for(990, "Future 9000"); }));
}

}  // namespace
}  // namespace cntk::test
