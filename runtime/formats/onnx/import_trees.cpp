// The tree ensembles of ai.onnx.ml, in the form of its opsets 1 and 3 and in that of opset 5.
#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <sstream>

#include "base/text.h"
#include "formats/onnx/classifiers.h"
#include "formats/onnx/domains.h"
#include "ops/estimators.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

using Test = Forest::Test;

/// Fails unless the lists are as long as each other.
void expect_same_length(std::initializer_list<size_t> lengths, std::string_view what) {
  if (std::ranges::min(lengths) != std::ranges::max(lengths)) fail("the lists of the {} differ in length", what);
}

Ints missing_is_true(const ImportContext& context, size_t count) {
  const Ints flags = context.ints("nodes_missing_value_tracks_true");
  return flags.empty() ? Ints(count) : flags;
}

/// No value for a leaf.
std::vector<std::optional<Test>> named_tests(const ImportContext& context) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  std::vector<std::optional<Test>> tests;
  std::istringstream names(context.attributes.text("nodes_modes"));
  for (std::string name; names >> name;) {
    const auto* found = std::ranges::find(kNames, name);
    if (found == kNames.end() && name != "LEAF")
      refuse("the attribute 'nodes_modes' has {}, which is not supported", quote(name));
    tests.push_back(name == "LEAF" ? std::nullopt : std::optional(static_cast<Test>(found - kNames.begin())));
  }
  return tests;
}

/// A node is named by its tree and its number, and the first of a tree is its root. `prefix` begins the names of the
/// lists of weights.
Forest listed_forest(const ImportContext& context, const std::string& prefix, int64_t outputs) {
  const Attributes& given = context.attributes;
  const Ints& trees = given.ints("nodes_treeids");
  const Ints& ids = given.ints("nodes_nodeids");
  const Ints& features = given.ints("nodes_featureids");
  const Ints& if_true = given.ints("nodes_truenodeids");
  const Ints& if_false = given.ints("nodes_falsenodeids");
  const std::vector<double> thresholds = reals_of(context, "nodes_values");
  const std::vector<std::optional<Test>> tests = named_tests(context);
  const Ints missing = missing_is_true(context, trees.size());
  expect_same_length({trees.size(), ids.size(), features.size(), if_true.size(), if_false.size(), thresholds.size(),
                      tests.size(), missing.size()},
                     "nodes");

  Forest forest{.outputs = outputs};
  std::vector<std::array<int64_t, 3>> links;  // tree, number and link
  std::set<int64_t> rooted;
  int64_t branches = 0;
  for (size_t i = 0; i < trees.size(); ++i) {
    links.push_back({trees[i], ids[i], tests[i] ? branches++ : Forest::leaf(forest.leaves++)});
    if (rooted.insert(trees[i]).second) forest.roots.push_back(links.back()[2]);
  }
  std::ranges::sort(links);
  const auto link = [&](int64_t tree, int64_t id) {
    const auto found = std::ranges::lower_bound(links, std::array{tree, id, INT64_MIN});
    if (found == links.end() || (*found)[0] != tree || (*found)[1] != id) fail("tree {} has no node {}", tree, id);
    return (*found)[2];
  };
  for (size_t i = 0; i < trees.size(); ++i) {
    if (const std::optional<Test>& test = tests[i]) {
      forest.branches.push_back({features[i], *test, thresholds[i], missing[i] != 0, link(trees[i], if_true[i]),
                                 link(trees[i], if_false[i])});
    }
  }

  const Ints& leaf_trees = given.ints(prefix + "_treeids");
  const Ints& leaf_ids = given.ints(prefix + "_nodeids");
  const Ints& columns = given.ints(prefix + "_ids");
  const std::vector<double> weights = reals_of(context, prefix + "_weights");
  expect_same_length({leaf_trees.size(), leaf_ids.size(), columns.size(), weights.size()}, "leaves");
  for (size_t i = 0; i < weights.size(); ++i) {
    // Some converters give weights to branches too, where they count for nothing.
    if (const int64_t leaf = link(leaf_trees[i], leaf_ids[i]); leaf < 0)
      forest.votes.push_back({Forest::leaf(leaf), columns[i], weights[i]});
  }
  return forest;
}

/// `kind` is one of ONNX's names for an aggregate.
Value scores_of(const ImportContext& context, const Forest& forest, std::string_view kind) {
  Value scores = forest_scores(feature_rows(context), forest, kind == "MIN" ? "min" : kind == "MAX" ? "max" : "sum");
  if (kind == "AVERAGE") scores = scores / static_cast<double>(forest.roots.size());
  const std::vector<double> base = reals_of(context, "base_values");
  return base.empty() ? scores : scores + vector_of(base, scores.dtype());
}

Values tree_regressor(const ImportContext& context) {
  const Value scores = scores_of(context, listed_forest(context, "target", context.integer("n_targets", 1)),
                                 context.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  return {cast(transformed(context, scores), DType::f32)};
}

/// With two classes, converters write one score, that of the second, in the first one's place. It is a probability if
/// no weight is negative, and otherwise a margin.
Values tree_classifier(const ImportContext& context) {
  const Forest forest = listed_forest(context, "class", class_count(context));
  const Value scores = scores_of(context, forest, "SUM");
  const bool has_one_score = forest.outputs == 2 && reals_of(context, "base_values").size() < 2 &&
                             std::ranges::all_of(forest.votes, [](const auto& vote) { return vote.output == 0; });
  if (!has_one_score) return classified(context, arg_best(scores, 1), transformed(context, scores));
  const Value score = slice(scores, 1, 0, 1);
  const bool is_probability = context.choice("post_transform", {"NONE", "LOGISTIC"}) == "NONE" &&
                              std::ranges::all_of(forest.votes, [](const auto& vote) { return vote.weight >= 0; });
  return classified(context, as_index(less(number(score, is_probability ? 0.5 : 0), score)),
                    transformed(context, concat({is_probability ? 1 - score : -score, score}, 1)));
}

/// A test for membership becomes a chain of tests for equality. NaN ends each set.
void add_members(Forest& forest, size_t branch, std::span<const double>& members) {
  const auto end = std::ranges::find_if(members, [](double member) { return std::isnan(member); });
  if (end == members.end()) fail("the attribute 'membership_values' has too few sets");
  Forest::Branch& first = forest.branches[branch];
  first.test = Test::equal;
  first.threshold = members[0];
  for (size_t last = branch; const double member : std::span(members.begin() + (end == members.begin() ? 0 : 1), end)) {
    Forest::Branch next = forest.branches[last];
    next.threshold = member;
    forest.branches[last].if_false = std::ssize(forest.branches);
    last = forest.branches.size();
    forest.branches.push_back(next);
  }
  members = {end + 1, members.end()};
}

Values tree_ensemble(const ImportContext& context) {
  const Attributes& given = context.attributes;
  const Ints& features = given.ints("nodes_featureids");
  const Ints modes = given.tensor("nodes_modes").to_ints();
  const std::vector<double> thresholds = context.reals("nodes_splits");
  const Ints missing = missing_is_true(context, features.size());
  const auto links = [&](const std::string& side) {
    Ints all = given.ints(format("nodes_{}nodeids", side));
    const Ints& are_leaves = given.ints(format("nodes_{}leafs", side));
    expect_same_length(
        {all.size(), are_leaves.size(), features.size(), modes.size(), thresholds.size(), missing.size()}, "nodes");
    for (size_t i = 0; i < all.size(); ++i) all[i] = are_leaves[i] != 0 ? Forest::leaf(all[i]) : all[i];
    return all;
  };
  const Ints if_true = links("true");
  const Ints if_false = links("false");
  const Ints& columns = given.ints("leaf_targetids");
  const std::vector<double> weights = context.reals("leaf_weights");
  expect_same_length({columns.size(), weights.size()}, "leaves");

  constexpr int64_t kMember = 6;
  Forest forest{
      .outputs = given.integer("n_targets"), .leaves = std::ssize(weights), .roots = given.ints("tree_roots")};
  for (size_t i = 0; i < features.size(); ++i) {
    if (modes[i] < 0 || modes[i] > kMember) fail("the attribute 'nodes_modes' has the value {}", modes[i]);
    forest.branches.push_back(
        {features[i], static_cast<Test>(modes[i] % kMember), thresholds[i], missing[i] != 0, if_true[i], if_false[i]});
  }
  const std::vector<double> all_members = context.reals("membership_values");
  std::span<const double> members = all_members;
  for (size_t i = 0; i < features.size(); ++i) {
    if (modes[i] == kMember) add_members(forest, i, members);
  }
  for (int64_t leaf = 0; leaf < forest.leaves; ++leaf) forest.votes.push_back({leaf, columns[leaf], weights[leaf]});

  // ONNX and ONNX Runtime give each other's meanings to 1 and 2.
  if (context.flag("post_transform")) refuse("the attribute 'post_transform' is set, which is not supported");
  constexpr auto kAggregates = std::to_array<std::string_view>({"AVERAGE", "SUM", "MIN", "MAX"});
  const int64_t aggregate = context.integer("aggregate_function", 1);
  if (aggregate < 0 || aggregate >= std::ssize(kAggregates))
    fail("the attribute 'aggregate_function' has the value {}", aggregate);
  return {scores_of(context, forest, kAggregates.at(aggregate))};
}

#define CNTK_LISTED_NODES                                                                             \
  "base_values base_values_as_tensor nodes_falsenodeids nodes_featureids nodes_hitrates "             \
  "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids " \
  "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform "

constexpr auto kImports = std::to_array<Import>({
    {"ai.onnx.ml.TreeEnsemble", tree_ensemble,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots"},
    {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier,
     CNTK_LISTED_NODES "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
                       "classlabels_int64s classlabels_strings"},
    {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor,
     CNTK_LISTED_NODES "aggregate_function n_targets target_ids target_nodeids target_treeids target_weights "
                       "target_weights_as_tensor"},
});

}  // namespace

std::span<const Import> tree_imports() { return kImports; }

}  // namespace cntk::onnx
