#include "ops/estimators.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/checks.h"
#include "ops/leaves.h"
#include "ops/portable/estimators.h"

namespace cntk {
namespace {

using Kernel = portable::TreeEnsemble;
using Test = Forest::Test;

Types infer_trees(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 7);
  expect_rank(inputs[0], 2, "the features");
  return {{common_real_type({inputs[0], inputs[3], inputs[6]}), {inputs[0].shape[0], attributes.integer("outputs")}}};
}

PortableKernel walk_trees(const Call& call) {
  constexpr int64_t kWorkPerTree = 50;
  const int64_t needed = call.attributes().integer("features");
  if (call.in[0][1] < needed) fail("the trees need {} features, but there are {}", needed, call.in[0][1]);
  const std::string& kind = call.attributes().text("kind");
  const Kernel kernel{call.in[0][1], call.in[1][0], call.out[0][1],
                      kind == "min"   ? Kernel::kMin
                      : kind == "max" ? Kernel::kMax
                                      : Kernel::kSum};
  return for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<T, int32_t, int32_t, T, int32_t, int32_t, T, T>("TreeEnsemble", kernel, call.out[0][0],
                                                                         kernel.trees * kWorkPerTree);
  });
}

Types infer_coupling(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank(inputs[0], 3, "the pairs");
  const Shape& shape = inputs[0].shape;
  expect_shape(inputs[0], {shape[0], shape[1], shape[1]}, "the pairs");
  return {{common_real_type(inputs), {shape[0], shape[1]}}};
}

PortableKernel couple(const Call& call) {
  const int64_t classes = call.out[0][1];
  return for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<T, T>("CouplePairs", portable::CouplePairs{classes}, call.out[0][0], 50 * classes * classes);
  });
}

/// Takes away the branches that nothing leads to, until only circles could be left.
void check_links(const Forest& forest) {
  Ints parents(forest.branches.size());
  const auto check = [&](int64_t link) {
    if (link >= std::ssize(parents) || Forest::leaf(link) >= forest.leaves)
      fail("a tree leads to a node that is missing");
  };
  std::ranges::for_each(forest.roots, check);
  for (const Forest::Branch& branch : forest.branches) {
    for (const int64_t link : {branch.if_true, branch.if_false}) {
      check(link);
      if (link >= 0) ++parents[link];
    }
  }
  Ints free;
  for (int64_t i = 0; i < std::ssize(parents); ++i) {
    if (parents[i] == 0) free.push_back(i);
  }
  for (size_t next = 0; next < free.size(); ++next) {
    const Forest::Branch& branch = forest.branches[free[next]];
    for (const int64_t link : {branch.if_true, branch.if_false}) {
      if (link >= 0 && --parents[link] == 0) free.push_back(link);
    }
  }
  if (free.size() < parents.size()) fail("a tree leads back to one of its own nodes");
}

/// In the order of the tests.
constexpr std::array<int, 6> kPassing{Kernel::kLess | Kernel::kEqual,
                                      Kernel::kLess,
                                      Kernel::kGreater | Kernel::kEqual,
                                      Kernel::kGreater,
                                      Kernel::kEqual,
                                      Kernel::kLess | Kernel::kGreater | Kernel::kMissing};

Value integers(const Ints& numbers) { return constant(Tensor::of(numbers).converted(DType::i32)); }

Value reals(const std::vector<double>& numbers, DType dtype) {
  return constant(Tensor::copy_of(numbers.data(), DType::f64, {std::ssize(numbers)}, dtype));
}

}  // namespace

const Operation op::tree_ensemble{.name = "TreeEnsemble",
                                  .summary = "The votes of decision trees",
                                  .attributes = "features outputs kind",
                                  .infer = infer_trees,
                                  .portable = walk_trees};

const Operation op::couple_pairs{.name = "CouplePairs",
                                 .summary = "The probabilities of classes, from those of their pairs",
                                 .attributes = "",
                                 .infer = infer_coupling,
                                 .portable = couple};

Value forest_scores(const Value& x, const Forest& forest, const std::string& kind) {
  check_links(forest);
  Ints branches;
  std::vector<double> thresholds;
  int64_t features = 0;
  for (const auto& [feature, test, threshold, missing_is_true, if_true, if_false] : forest.branches) {
    if (feature < 0) fail("a tree tests the feature {}", feature);
    features = std::max(features, feature + 1);
    const int passing = kPassing.at(static_cast<size_t>(test)) | (missing_is_true ? Kernel::kMissing : 0);
    branches.insert(branches.end(), {feature, passing, if_false, if_true});
    thresholds.push_back(threshold);
  }

  std::vector<Forest::Vote> votes = forest.votes;
  if (kind == "sum") std::erase_if(votes, [](const Forest::Vote& vote) { return vote.weight == 0; });
  std::ranges::stable_sort(votes, {}, &Forest::Vote::leaf);
  Ints starts(forest.leaves + 1);
  Ints columns;
  std::vector<double> weights;
  for (const auto& [leaf, output, weight] : votes) {
    if (output < 0 || output >= forest.outputs) fail("a leaf votes for output {} of {}", output, forest.outputs);
    ++starts.at(leaf + 1);
    columns.push_back(output);
    weights.push_back(weight);
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return apply(op::tree_ensemble,
               {x, integers(forest.roots), integers(branches), reals(thresholds, x.dtype()), integers(starts),
                integers(columns), reals(weights, x.dtype())},
               {{"features", features}, {"outputs", forest.outputs}, {"kind", kind}});
}

Value couple_pairs(const Value& pairwise) { return apply(op::couple_pairs, {pairwise}); }

}  // namespace cntk
