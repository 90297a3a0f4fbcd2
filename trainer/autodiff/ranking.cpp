#include "autodiff/ranking.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/operation.h"
#include "ops/elementwise.h"

namespace cntk {
namespace {

/// Each pair is pushed apart by what swapping it would do to the query's normalised gain.
void find_lambdas(std::span<const double> scores, const double* gains, double* lambdas) {
  const auto discount = [](size_t rank) { return 1 / std::log(2 + static_cast<double>(rank)); };
  std::vector<size_t> rows(scores.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, {}, [&](size_t row) { return -gains[row]; });
  double ideal = 0;
  for (size_t rank = 0; rank < rows.size(); ++rank) ideal += gains[rows[rank]] * discount(rank);

  std::fill_n(lambdas, rows.size(), 0.0);
  std::ranges::stable_sort(rows, {}, [&](size_t row) { return std::pair(-scores[row], gains[row]); });
  for (size_t first = 0; first < rows.size() && ideal != 0; ++first) {
    for (size_t second = 0; second < rows.size(); ++second) {
      const size_t better = rows[first];
      const size_t worse = rows[second];
      if (gains[better] <= gains[worse]) continue;
      const double change = std::abs((gains[better] - gains[worse]) * (discount(first) - discount(second)) / ideal);
      const double push = change / (1 + std::exp(scores[better] - scores[worse]));
      lambdas[better] -= push;
      lambdas[worse] += push;
    }
  }
}

void run_lambdas(const Call& call, const Buffers& buffers) {
  const auto* queries = buffers.in<int64_t>(2);
  for (int64_t begin = 0, end = 0; begin < call.in[0][0]; begin = end) {
    while (end < call.in[0][0] && queries[end] == queries[begin]) ++end;
    find_lambdas(std::span(buffers.in<double>(0) + begin, end - begin), buffers.in<double>(1) + begin,
                 buffers.out<double>() + begin);
  }
}

const Operation kRankLambdas{.name = "RankLambdas",
                             .summary = "LambdaRank's push on each score",
                             .attributes = "",
                             .infer = [](const Attributes&, const Types& inputs) { return Types{inputs.at(0)}; },
                             .host = run_lambdas};

}  // namespace

Value rank_lambdas(const Value& scores, const Value& gains, const Value& queries) {
  return cast(apply(kRankLambdas, {cast(scores, DType::f64), cast(gains, DType::f64), cast(queries, DType::i64)}),
              scores.dtype());
}

}  // namespace cntk
