// Moments and ColumnSums in one pass. Both are the sums of a term, and of its product with a centred operand. Moments
// takes the first row for a centre, which is near enough to the mean that its squares don't cancel.

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_ops.h"
#include "ops/training.h"

namespace cntk::cpu {
namespace {

constexpr int64_t kRun = 512;
/// How many runs are added in single precision before the sum moves to double.
constexpr int64_t kRunsInFloat = 64;

class ColumnSums {
 public:
  explicit ColumnSums(const Call& call)
      : is_moments_(call.node->is(op::moments)),
        has_products_(call.out.size() > 1),
        columns_(call.out[0][0]),
        rows_(element_count(call.in[0]) / columns_),
        rows_per_run_(std::max<int64_t>(kRun / columns_, 1)) {}

  Launch launch(ThreadPool& pool) const {
    const int members = pool.members_for(rows_ * columns_ / (has_products_ ? 2 : 8));
    return {[*this, members, &pool](const Buffers& buffers) {
              auto* totals = static_cast<double*>(buffers.scratch);
              pool.run(members, [&](int member) {
                double* own = totals + 2 * columns_ * member;
                std::fill_n(own, 2 * columns_, 0.0);
                for (int64_t column = 0; column < columns_; column += kRun)
                  add_up(buffers, rows_ * member / members, rows_ * (member + 1) / members, column, own);
              });
              for (int64_t i = 2 * columns_; i < 2 * columns_ * members; ++i) totals[i % (2 * columns_)] += totals[i];
              finish(buffers, totals);
            },
            2 * columns_ * members * sizeof(double)};
  }

 private:
  /// A run is several short rows, or a part of a long one.
  void add_up(const Buffers& buffers, int64_t begin, int64_t end, int64_t column, double* totals) const {
    alignas(64) std::array<float, kRun> centers;
    alignas(64) std::array<float, kRun> terms;
    alignas(64) std::array<float, 2 * kRun> sums;
    const int64_t width = std::min(kRun, columns_ - column);
    for (int64_t row = 0; has_products_ && row < std::min(rows_per_run_, end - begin); ++row)
      std::copy_n(buffers.in<float>(is_moments_ ? 0 : 2) + column, width, centers.data() + row * width);

    const VectorOps::Function add = vector_ops().function(Fn::add);
    const VectorOps::Function subtract = vector_ops().function(Fn::sub);
    const VectorOps::Function multiply = vector_ops().function(Fn::mul);
    float* term = terms.data();
    float* products = sums.data() + kRun;
    for (int64_t row = begin; row < end;) {
      sums.fill(0);
      for (int64_t run = 0; run < kRunsInFloat && row < end; ++run, row += rows_per_run_) {
        const int64_t count = std::min(rows_per_run_, end - row) * width;
        const float* x = buffers.in<float>(0) + row * columns_ + column;
        if (has_products_) {
          const float* y = is_moments_ ? x : buffers.in<float>(1) + row * columns_ + column;
          subtract(y, centers.data(), y, term, count);
          if (is_moments_) x = term;
        }
        add(sums.data(), x, x, sums.data(), count);
        if (!has_products_) continue;
        multiply(term, x, x, term, count);
        add(products, term, term, products, count);
      }
      for (int64_t start = 0; start < rows_per_run_ * width; start += width) {
        for (int64_t i = 0; i < width; ++i) {
          totals[column + i] += sums[start + i];
          totals[columns_ + column + i] += products[start + i];
        }
      }
    }
  }

  void finish(const Buffers& buffers, const double* totals) const {
    for (int64_t column = 0; column < columns_; ++column) {
      double first = totals[column];
      double second = totals[columns_ + column];
      if (is_moments_ && rows_ > 0) {
        first /= static_cast<double>(rows_);
        second = std::max(second / static_cast<double>(rows_) - first * first, 0.0);
        first += buffers.in<float>(0)[column];
      }
      buffers.out<float>(0)[column] = static_cast<float>(first);
      if (has_products_) buffers.out<float>(1)[column] = static_cast<float>(second);
    }
  }

  bool is_moments_, has_products_;
  int64_t columns_, rows_, rows_per_run_;
};

class ColumnKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    return ColumnSums(call).launch(CpuStream::pool_of(stream));
  }
};

}  // namespace

bool accepts_columns(const Node& node) { return node.is(op::moments) || node.is(op::column_sums); }

std::unique_ptr<Kernel> compile_columns(const Node& /*node*/) { return std::make_unique<ColumnKernel>(); }

}  // namespace cntk::cpu
