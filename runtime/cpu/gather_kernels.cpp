// Gather, scatter and interpolation, in runs wherever the indices allow.

#include <algorithm>
#include <cstring>

#include "cpu/element_size.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/typed_loops.h"
#include "cpu/vector_indexing.h"
#include "ops/checks.h"
#include "ops/gathers.h"
#include "ops/indexing.h"
#include "ops/portable/regions.h"
#include "ops/regions.h"
#include "ops/shape_ops.h"

namespace cntk::cpu {
namespace {

bool is_inside(int64_t index, int64_t extent) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(extent); }

/// Calls work(line, begin, end) for the parts of lines of `length` that lie among the items [first, last).
template <class Work>
void for_parts(int64_t first, int64_t last, int64_t length, const Work& work) {
  for (int64_t line = first / length; line * length < last; ++line)
    work(line, std::max<int64_t>(first - line * length, 0), std::min(last - line * length, length));
}

/// Gathers lines [extent, inner] at `count` indices.
template <class T>
struct LineGather {
  /// Finds the longest run of consecutive indices, such as the middle of a padded line.
  void find_run() {
    for (int64_t begin = 0, end = 1; begin < count; begin = end++) {
      if (!is_inside(indices[begin], extent)) continue;
      while (end < count && indices[end] == indices[end - 1] + 1 && indices[end] < extent) ++end;
      if (end - begin > run_end - run_begin) run_begin = begin, run_end = end;
    }
  }

  void pick(const T* source, T* result, int64_t begin, int64_t end) const {
    if (inner == 1) {
      const auto [own_indices, own_extent, own_fill] = std::tuple(indices, extent, fill);
      for (int64_t i = begin; i < end; ++i)
        result[i] = is_inside(own_indices[i], own_extent) ? source[own_indices[i]] : own_fill;
      return;
    }
    for (int64_t i = begin; i < end; ++i) {
      is_inside(indices[i], extent) ? std::copy_n(source + indices[i] * inner, inner, result + i * inner)
                                    : std::fill_n(result + i * inner, inner, fill);
    }
  }

  /// A null source is all fill.
  void run(const T* source, T* result, int64_t begin, int64_t end) const {
    if (source == nullptr) return void(std::fill(result + begin * inner, result + end * inner, fill));
    const int64_t from = std::clamp(run_begin, begin, end);
    const int64_t to = std::clamp(run_end, from, end);
    pick(source, result, begin, from);
    if (to > from) std::copy_n(source + indices[from] * inner, (to - from) * inner, result + from * inner);
    pick(source, result, to, end);
  }

  int64_t extent, inner, count;
  T fill;
  const int64_t* indices = nullptr;
  int64_t run_begin = 0, run_end = 0;
};

/// Gather2D picks its lines too.
template <class T>
Launch bind_gather(const Call& call, ThreadPool& pool) {
  const bool picks_lines = call.node->is(op::gather_2d);
  const int64_t axis = call.attributes().integer("axis");
  const AxisSplit data(call.in[0], axis + (picks_lines ? 1 : 0));
  const int64_t height = picks_lines ? call.in[0][axis] : 1;
  const int64_t picked = picks_lines ? call.in[1][0] : 1;
  const int64_t lines = element_count(std::span(call.in[0]).first(axis)) * picked;
  LineGather<T> shared{data.extent, data.inner, element_count(call.in.back())};
  std::memcpy(&shared.fill, Tensor::filled(call.output_type(), {}, call.attributes().real("fill")).data(), sizeof(T));
  return {[=, &pool](const Buffers& buffers) {
    LineGather<T> line = shared;
    line.indices = buffers.in<int64_t>(picks_lines ? 2 : 1);
    if (lines > 4) line.find_run();
    const int64_t width = line.count * line.inner;
    pool.for_ranges(lines * line.count, line.inner / 2 + 1, [&](int64_t first, int64_t last) {
      const T* previous = nullptr;
      for_parts(first, last, line.count, [&](int64_t number, int64_t begin, int64_t end) {
        const int64_t row = picks_lines ? buffers.in<int64_t>(1)[number % picked] : 0;
        const int64_t outer = picks_lines ? number / picked : number;
        const T* source =
            is_inside(row, height) ? buffers.in<T>(0) + (outer * height + row) * line.extent * line.inner : nullptr;
        T* result = buffers.out<T>() + number * width;
        // An enlarged image repeats its lines.
        if (source != nullptr && source == previous) return void(std::copy_n(result - width, end * line.inner, result));
        line.run(source, result, begin, end);
        previous = begin == 0 ? source : nullptr;
      });
    });
  }};
}

/// Adds up weighted rows, a few at a time.
class RowSum {
 public:
  RowSum(const IndexingOps& ops, float* result, int64_t width) : ops_(ops), result_(result), width_(width) {}

  void add(const float* row, float weight) {
    if (count_ == IndexingOps::kMostTaps) flush();
    rows_[count_] = row;
    weights_[count_++] = weight;
  }
  void flush() {
    ops_.weighted_rows(rows_.data(), weights_.data(), std::exchange(count_, 0), std::exchange(has_begun_, true),
                       result_, width_);
  }

 private:
  const IndexingOps& ops_;
  float* result_;
  int64_t width_;
  std::array<const float*, IndexingOps::kMostTaps> rows_;
  std::array<float, IndexingOps::kMostTaps> weights_;
  int64_t count_ = 0;
  bool has_begun_ = false;
};

Launch bind_weighted_gather(const Call& call, ThreadPool& pool) {
  const AxisSplit data(call.in[0], call.attributes().integer("axis"));
  const int64_t taps = call.in[1][0];
  if (taps == 0 || data.extent == 0 || data.extent > INT32_MAX) return {};
  const int64_t count = element_count(call.in[1]) / taps;
  const IndexingOps& ops = indexing_ops();
  const auto by_columns = [=, &ops, &pool](const Buffers& buffers) {
    auto* narrow = static_cast<int32_t*>(buffers.scratch);
    std::transform(buffers.in<int64_t>(1), buffers.in<int64_t>(1) + taps * count, narrow,
                   [&](int64_t index) { return is_inside(index, data.extent) ? static_cast<int32_t>(index) : -1; });
    pool.for_ranges(data.outer * count, taps * 2, [&](int64_t first, int64_t last) {
      for_parts(first, last, count, [&](int64_t line, int64_t begin, int64_t end) {
        ops.weighted_columns(buffers.in<float>(0) + line * data.extent, narrow + begin, buffers.in<float>(2) + begin,
                             taps, count, buffers.out<float>() + line * count + begin, end - begin);
      });
    });
  };
  if (data.inner == 1) return {by_columns, static_cast<size_t>(taps * count) * sizeof(int32_t)};
  return {[=, &ops, &pool, zeros = std::vector<float>(data.inner)](const Buffers& buffers) {
    pool.for_ranges(data.outer * count, taps * (data.inner / 4 + 4), [&](int64_t first, int64_t last) {
      for_parts(first, last, count, [&](int64_t line, int64_t begin, int64_t end) {
        const float* source = buffers.in<float>(0) + line * data.extent * data.inner;
        // Listing the rows of each result repays itself only if they are long.
        if (constexpr int64_t kShortRow = 64; data.inner <= kShortRow) {
          return ops.weighted_pixels(source, data.extent, data.inner, buffers.in<int64_t>(1) + begin,
                                     buffers.in<float>(2) + begin, taps, count,
                                     buffers.out<float>() + (line * count + begin) * data.inner, end - begin);
        }
        for (int64_t i = begin; i < end; ++i) {
          RowSum sum(ops, buffers.out<float>() + (line * count + i) * data.inner, data.inner);
          for (int64_t at = i; at < taps * count; at += count) {
            const int64_t index = buffers.in<int64_t>(1)[at];
            sum.add(is_inside(index, data.extent) ? source + index * data.inner : zeros.data(),
                    buffers.in<float>(2)[at]);
          }
          sum.flush();
        }
      });
    });
  }};
}

Launch bind_roi_align(const Call& call, ThreadPool& pool) {
  const portable::RoiAlign roi = roi_align_of(call);
  return {[roi, bins = call.out[0][0] * roi.rows * roi.columns, &ops = indexing_ops(), &pool](const Buffers& buffers) {
    pool.for_ranges(bins, roi.channels * 4 + 256, [&](int64_t begin, int64_t end) {
      for (int64_t bin = begin; bin < end; ++bin) {
        const int64_t image = buffers.in<int64_t>(2)[bin / (roi.rows * roi.columns)];
        if (!is_inside(image, roi.batch)) reject_index(image, roi.batch);
        const float* pixels = buffers.in<float>(0) + image * roi.height * roi.width * roi.channels;
        RowSum sum(ops, buffers.out<float>() + bin * roi.channels, roi.channels);
        roi.for_samples(bin, buffers.in<float>(1), [&](int64_t /*sample*/, int64_t samples, float y, float x) {
          roi.for_corners(y, x, [&](int /*corner*/, int64_t pixel, float weight) {
            sum.add(pixels + pixel * roi.channels, weight / static_cast<float>(samples));
          });
        });
        sum.flush();
      }
    });
  }};
}

/// Each thread takes the updates of its own rows, in order, so the result does not depend on their number.
Launch bind_scatter(const Call& call, ThreadPool& pool) {
  const AxisSplit data(call.in[0], 0);
  const int64_t count = call.in[1][0];
  const DType type = call.output_type();
  const std::string& kind = call.attributes().text("kind");
  const std::optional<Fn> fn = kind == "sum" ? Fn::add : kind == "product" ? Fn::mul : find_function(kind);
  const VectorOps::Function combine = fn ? loop_of(*fn, type) : nullptr;
  const bool adds_floats = fn == Fn::add && type == DType::f32 && data.inner == 1;
  const auto bytes = static_cast<int64_t>(data.inner * size_of(type));
  // Every thread reads all the indices, which outweighs short rows.
  const int64_t work = data.inner / 2 * (1 + (data.inner >= 16 ? count / data.extent : 0));
  return {[=, &pool](const Buffers& buffers) {
    pool.for_ranges(data.extent, work, [&](int64_t begin, int64_t end) {
      std::memcpy(buffers.out<std::byte>() + begin * bytes, buffers.in<std::byte>(0) + begin * bytes,
                  (end - begin) * bytes);
      const auto for_own = [&](const auto& update) {
        const auto* rows = buffers.in<int64_t>(1);
        for (int64_t i = 0; i < count; ++i) {
          if (is_inside(rows[i] - begin, end - begin)) {
            update(rows[i], i);
          } else if (!is_inside(rows[i], data.extent)) {
            reject_index(rows[i], data.extent);
          }
        }
      };
      if (adds_floats)
        return for_own(
            [to = buffers.out<float>(), from = buffers.in<float>(2)](int64_t row, int64_t i) { to[row] += from[i]; });
      for_own([&](int64_t row, int64_t i) {
        auto* to = reinterpret_cast<float*>(buffers.out<std::byte>() + row * bytes);
        const auto* from = reinterpret_cast<const float*>(buffers.in<std::byte>(2) + i * bytes);
        combine != nullptr ? combine(to, from, from, to, data.inner) : void(std::memcpy(to, from, bytes));
      });
    });
  }};
}

class GatherKernel final : public Kernel {
 public:
  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    if (call.node->is(op::scatter)) return bind_scatter(call, pool);
    if (call.node->is(op::weighted_gather)) return bind_weighted_gather(call, pool);
    if (call.node->is(op::roi_align)) return bind_roi_align(call, pool);
    return for_element_size(call.output_type(), [&]<class T>(T) { return bind_gather<T>(call, pool); });
  }
};

}  // namespace

bool accepts_gathers(const Node& node) {
  const DType type = node.types()[0].dtype;
  if (node.inputs().empty() || node.input(0).dtype() != type) return false;
  if (node.is(op::scatter))
    return has_loops(type) && node.input(2).dtype() == type && node.attributes().text("kind") != "mean";
  if (node.is(op::weighted_gather)) return type == DType::f32 && node.input(2).dtype() == type;
  if (node.is(op::roi_align))
    return type == DType::f32 && node.input(1).dtype() == type && !node.attributes().flag("maximum");
  return node.is(op::gather) || node.is(op::gather_2d);
}

std::unique_ptr<Kernel> compile_gathers(const Node& /*node*/) { return std::make_unique<GatherKernel>(); }

}  // namespace cntk::cpu
