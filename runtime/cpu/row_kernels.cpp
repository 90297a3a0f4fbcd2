// Kernels that work on whole rows: look-ups, softmax, normalisation and reductions.

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_indexing.h"
#include "cpu/vector_ops.h"
#include "cpu/vector_rows.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk::cpu {
namespace {

/// Shares the calls of work(buffers, row) among the pool's members.
template <class Work>
Launch for_each_row(ThreadPool& pool, int64_t rows, int64_t work_per_row, const Work& work) {
  return {[=, &pool](const Buffers& buffers) {
    pool.for_ranges(rows, work_per_row, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) work(buffers, row);
    });
  }};
}

Launch bind_lookup(const Call& call, ThreadPool& pool) {
  const int64_t rows = call.out[0][0];
  const int64_t width = call.out[0][1];
  const int64_t work = width * (call.in[3][0] / rows + 1) / 4;
  return for_each_row(
      pool, rows, work, [width, add_scaled = vector_ops().add_scaled](const Buffers& buffers, int64_t row) {
        float* result = buffers.out<float>() + row * width;
        const auto* sum = buffers.in<float>(kBias);
        for (int64_t entry = buffers.in<int64_t>(0)[row]; entry < buffers.in<int64_t>(0)[row + 1];
             ++entry, sum = result) {
          add_scaled(sum, buffers.in<float>(4)[entry],
                     buffers.in<float>(kWeights) + buffers.in<int64_t>(3)[entry] * width, result, width);
        }
        if (sum != result) std::copy_n(sum, width, result);
      });
}

Launch bind_densify(const Call& call, ThreadPool& pool) {
  const int64_t width = call.out[0][1];
  return for_each_row(pool, call.out[0][0], width / 8 + 16, [width](const Buffers& buffers, int64_t row) {
    float* result = buffers.out<float>() + row * width;
    std::fill_n(result, width, 0.0F);
    for (int64_t entry = buffers.in<int64_t>(0)[row]; entry < buffers.in<int64_t>(0)[row + 1]; ++entry) {
      result[buffers.in<int64_t>(1)[entry]] += buffers.in<float>(2)[entry];
    }
  });
}

Launch bind_softmax(const AxisSplit& x, RowOps::Softmax kind, ThreadPool& pool) {
  const int64_t results = kind == RowOps::Softmax::log_sum_exp ? 1 : x.extent;
  return {[=, &pool](const Buffers& buffers) {
    pool.for_ranges(x.outer, x.extent * 4 + 32, [&](int64_t begin, int64_t end) {
      row_ops().softmax(buffers.in<float>(0) + begin * x.extent, buffers.out<float>() + begin * results, end - begin,
                        x.extent, kind);
    });
  }};
}

Launch bind_normalize(const Call& call, ThreadPool& pool) {
  const AxisSplit x(call.in[0], std::ssize(call.in[0]) - 1);
  const auto epsilon = static_cast<float>(call.attributes().real("epsilon"));
  const bool centered = call.attributes().flag("centered");
  return {[=, &pool](const Buffers& buffers) {
    pool.for_ranges(x.outer, x.extent + 32, [&](int64_t begin, int64_t end) {
      row_ops().normalize(buffers.in<float>(0) + begin * x.extent, buffers.in<float>(kWeights),
                          buffers.in<float>(kBias), buffers.out<float>() + begin * x.extent, end - begin, x.extent,
                          epsilon, centered);
    });
  }};
}

/// The most columns of a reduction that are taken at once.
constexpr int64_t kMostColumns = 512;

/// Of a matrix whose rows are `stride` apart.
void reduce_columns(const float* matrix, int64_t stride, int64_t rows, int64_t columns, bool takes_maximum,
                    double divisor, float* results) {
  // Narrow rows are read several at a time, as one that fills some vectors.
  constexpr int64_t kFewestColumns = 64;
  const int64_t together =
      rows * columns >= 16 * kFewestColumns && stride == columns ? ceil_div(kFewestColumns, columns) : 1;
  const int64_t width = together * columns;
  std::array<double, kMostColumns> totals;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::fill_n(totals.begin(), width, takes_maximum ? -HUGE_VAL : 0);
  const auto reduce = vector_ops().reduce_columns;
  reduce(matrix, together * stride, rows / together, width, takes_maximum, totals.data());
  reduce(matrix + rows / together * together * stride, stride, rows % together, columns, takes_maximum, totals.data());
  for (int64_t i = columns; i < width; ++i) {
    double& total = totals[i % columns];
    total = !takes_maximum ? total + totals[i] : totals[i] > total || std::isnan(totals[i]) ? totals[i] : total;
  }
  for (int64_t i = 0; i < columns; ++i) results[i] = static_cast<float>(totals[i] / divisor);
}

Launch bind_reduce(const Call& call, ThreadPool& pool) {
  const AxisSplit x(call.in[0], call.attributes().integer("axis"));
  if (call.attributes().text("kind") == "log_sum_exp")
    return x.extent > 0 && x.inner == 1 ? bind_softmax(x, RowOps::Softmax::log_sum_exp, pool) : Launch{};
  const bool takes_maximum = call.attributes().text("kind") == "max";
  const bool takes_minimum = call.attributes().text("kind") == "min";
  if (x.extent > 0 && x.inner == 1 && (takes_maximum || takes_minimum)) {
    return for_each_row(
        pool, x.outer, x.extent / 4 + 16, [=, extreme = indexing_ops().extreme](const Buffers& buffers, int64_t row) {
          buffers.out<float>()[row] = extreme(buffers.in<float>(0) + row * x.extent, x.extent, takes_maximum ? 1 : -1);
        });
  }
  const double divisor = call.attributes().text("kind") == "mean" ? static_cast<double>(x.extent) : 1;
  // Too few numbers to fill a vector.
  constexpr int64_t kShortestMaximum = 32;
  if (x.extent == 0 || takes_minimum || (takes_maximum && x.extent * x.inner < kShortestMaximum)) return {};
  if (x.inner == 1) {
    return for_each_row(pool, x.outer, x.extent / 4 + 16,
                        [=, sum = vector_ops().sum](const Buffers& buffers, int64_t row) {
                          buffers.out<float>()[row] =
                              sum(buffers.in<float>(0) + row * x.extent, x.extent) / static_cast<float>(divisor);
                        });
  }
  const int64_t parts = ceil_div(x.inner, kMostColumns);
  return for_each_row(pool, x.outer * parts, x.extent * x.inner / parts / 4 + 16,
                      [=](const Buffers& buffers, int64_t task) {
                        const int64_t matrix = task / parts;
                        const int64_t column = task % parts * kMostColumns;
                        reduce_columns(buffers.in<float>(0) + matrix * x.extent * x.inner + column, x.inner, x.extent,
                                       std::min(kMostColumns, x.inner - column), takes_maximum, divisor,
                                       buffers.out<float>() + matrix * x.inner + column);
                      });
}

class RowKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    if (call.node->is(op::densify)) return bind_densify(call, pool);
    if (call.node->is(op::lookup)) return bind_lookup(call, pool);
    if (call.node->is(op::normalize)) return bind_normalize(call, pool);
    if (call.node->is(op::reduce)) return bind_reduce(call, pool);
    return bind_softmax(AxisSplit(call.in[0], std::ssize(call.in[0]) - 1),
                        call.attributes().flag("log") ? RowOps::Softmax::logarithm : RowOps::Softmax::plain, pool);
  }
};

}  // namespace

bool accepts_rows(const Node& node) {
  if (node.types()[0].dtype != DType::f32) return false;
  if (!node.is(op::reduce))
    return node.is(op::lookup) || node.is(op::densify) || node.is(op::softmax) ||
           (node.is(op::normalize) && !node.attributes().has("groups"));
  return node.attributes().text("kind") != "product";
}

std::unique_ptr<Kernel> compile_rows(const Node& /*node*/) { return std::make_unique<RowKernel>(); }

}  // namespace cntk::cpu
