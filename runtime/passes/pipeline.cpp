#include <cstdlib>

#include "base/error.h"
#include "ops/scan.h"
#include "passes/fold_budget.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

// Each round leaves a correct graph, so the bound can cost only speed.
constexpr int kMaxRounds = 100;

/// Offers every node to the rules, in as many sweeps as the budget needs.
bool rewrite_frugally(Graph& graph, const std::vector<Rule>& rules) {
  bool changed = false;
  for (int sweep = 0; sweep < kMaxRounds; ++sweep) {
    FoldBudget budget(graph);
    changed |= rewrite(graph, [&](const NodePtr& node, const Uses& uses) {
      Values patch;
      for (size_t i = 0; i < rules.size() && patch.empty() && !budget.is_spent(); ++i) patch = rules[i](node, uses);
      budget.spend_on(patch);
      return patch;
    });
    if (!budget.is_spent()) break;
  }
  return changed;
}

}  // namespace

void for_each_body(Graph& graph, const Operation& loop, const std::function<void(Graph&)>& pass) {
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    if (!node->is(loop)) return {};
    Graph body = node->attributes().graph("body");
    pass(body);
    if (body.outputs == node->attributes().graph("body").outputs) return {};
    return apply_all(node->operation(), node->inputs(),
                     node->attributes().with("body", std::make_shared<const Graph>(body)));
  });
}

void simplify_with(Graph& graph, const std::vector<Rule>& rules, const std::vector<Rule>& body_rules) {
  std::vector<Rule> inside = rules;
  inside.insert(inside.end(), body_rules.begin(), body_rules.end());
  for (int round = 0; round < kMaxRounds; ++round) {
    for_each_body(graph, op::scan, [&](Graph& body) { simplify_with(body, inside, {}); });
    const bool shared = rewrite(graph, rules::share_subexpressions());
    if (!rewrite_frugally(graph, rules) && !shared) break;
  }
}

void recognize(Graph& graph) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  simplify_with(
      graph,
      {fold_unless_quantized, drop_identity, merge_transposes, spell_out_powers, recognize_clips, recognize_activations,
       recognize_normalization, recognize_attention, prefer_unsigned_bytes, drop_requantization,
       reshape_before_dequantizing, quantize_before_joining, pool_before_rounding, recognize_quantized_layer},
      {});
}

void simplify(Graph& graph, const Target& target) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  const Rule normalize_where_accepted = [&](const NodePtr& node, const Uses& uses) {
    const Values patch = normalize_with_channels_last(node, uses);
    return !patch.empty() && target.accepts(*patch[0].operand(0).node) ? patch : Values{};
  };
  simplify_with(graph,
                {fold_constants,
                 drop_identity,
                 lower_composite,
                 merge_transposes,
                 merge_transposes_across_reshape,
                 sink_transposes,
                 simplify_mish,
                 spell_out_outer_products,
                 make_dense,
                 make_lookup,
                 move_into_indices,
                 transpose_into_weights,
                 transpose_before_dense,
                 split_over_concat,
                 fold_affine_after_layer,
                 convolve_by_phases,
                 fold_affine_before_dense,
                 fold_dense_into_lookup,
                 normalize_where_accepted,
                 fold_affine_after_normalization,
                 sink_transposes_through_quantization,
                 fold_affine_after_quantized_layer,
                 read_heads_in_place,
                 append_in_one_pass,
                 tidy_feeds,
                 hoist_invariants},
                {split_dense_of_concat, slice_before_elementwise});
}

void decompose_declined(Graph& graph, const Target& target) {
  const Rule decompose = [&](const NodePtr& node, const Uses&) -> Values {
    const auto how = node->operation().decompose;
    return how == nullptr || target.accepts(*node) ? Values{} : how(*node);
  };
  const std::vector<Rule> all{rules::fold_constants, rules::transpose_to_reshape, decompose};
  bool changed = false;
  while (rewrite(graph, all)) changed = true;
  for_each_body(graph, op::step_loop, [&](Graph& body) { decompose_declined(body, target); });
  if (changed) fuse_elementwise(graph);
}

void optimize(Graph& graph, const Target& target) {
  const bool printing = std::getenv("CNTK_PRINT_PASSES") != nullptr;  // NOLINT(concurrency-mt-unsafe): we never set any
  const auto run = [&](std::string_view name, const std::function<void(Graph&)>& pass) {
    pass(graph);
    if (printing) fmt::print(stderr, "== {}\n{}", name, to_string(graph));
  };
  run("as read", [](Graph&) {});
  run("prune_scans", prune_scans);
  run("recognize", recognize);
  run("recognize_rotary", [](Graph& g) { rewrite(g, rules::recognize_rotary); });
  run("keep_weights_quantized", [&](Graph& g) { keep_weights_quantized(g, target); });
  run("simplify", [&](Graph& g) { simplify(g, target); });
  run("bound_attention_masks", bound_attention_masks);
  run("fuse_gathers", [&](Graph& g) { fuse_gathers(g, target); });
  run("extend_earlier_joins", extend_earlier_joins);
  run("fuse_epilogues", [&](Graph& g) { fuse_epilogues(g, target); });
  run("merge_sibling_layers", merge_sibling_layers);
  run("stack_scans", [&](Graph& g) { stack_scans(g, target); });
  run("fuse_elementwise", fuse_elementwise);
  run("decompose_declined", [&](Graph& g) { decompose_declined(g, target); });
  if (is_half(target.precision)) {
    if (!target.has_only_half_layers) run("align_hidden_layers", align_hidden_layers);
    const auto lower = target.has_only_half_layers ? lower_layers_to_half : lower_to_half;
    run("lower_to_half", [&](Graph& g) { lower(g, target.precision); });
  }
  run("fuse_decoder_layers", [&](Graph& g) { fuse_decoder_layers(g, target); });
  run("sum_in_maps", [&](Graph& g) { sum_in_maps(g, target); });
}

}  // namespace cntk
