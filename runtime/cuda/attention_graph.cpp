#include "cuda/attention_graph.h"

namespace cntk::cuda {
namespace {

/// Spells attention out in just the way that cuDNN recognises.
class AttentionGraph {
 public:
  AttentionGraph(const AttentionSizes& s, bool has_mask, DType type) : half_(cudnn_type(type)) {
    using enum AttentionPlans::Id;
    const auto strides_of = [](const AttentionSizes::Rows& rows) {
      return Ints{rows.batch_stride, rows.head_stride, rows.row_stride, 1};
    };
    const Extents scores{s.batch, s.heads, s.queries, s.keys};
    const Extents per_query{s.batch, s.heads, s.queries, 1};
    Descriptor x = multiply(tensor(query, {s.batch, s.heads, s.queries, s.key_width}, strides_of(s.query), half_),
                            tensor(key, {s.batch, s.key_heads, s.key_width, s.keys},
                                   {s.key.batch_stride, s.key.head_stride, 1, s.key.row_stride}, half_),
                            inner(scores));
    x = pointwise(CUDNN_POINTWISE_MUL, {x, tensor(scale, Ints(4, 1), Ints(4, 1), CUDNN_DATA_FLOAT)}, inner(scores));
    if (has_mask) {
      Extents extents = scores;
      Ints strides = strides_of(s.mask);
      for (int axis = 2; axis >= 0; --axis) {
        if (strides[axis] != 0) continue;
        extents[axis] = 1;
        strides[axis] = round_up(strides[axis + 1] * extents[axis + 1], 8);
      }
      x = pointwise(CUDNN_POINTWISE_ADD, {x, tensor(mask, extents, strides, half_)}, inner(scores));
    }
    x = pointwise(CUDNN_POINTWISE_SUB, {x, reduce(CUDNN_REDUCE_TENSOR_MAX, x, inner(per_query))}, inner(scores));
    x = pointwise(CUDNN_POINTWISE_EXP, {x}, inner(scores));
    x = pointwise(CUDNN_POINTWISE_DIV, {x, reduce(CUDNN_REDUCE_TENSOR_ADD, x, inner(per_query))}, inner(scores, half_));
    multiply(x, tensor(value, {s.batch, s.key_heads, s.keys, s.value_width}, strides_of(s.value), half_),
             tensor(result, {s.batch, s.heads, s.queries, s.value_width}, strides_of(s.result), half_));
  }

  std::vector<Descriptor> operations;

 private:
  static Descriptor tensor(int64_t id, const Extents& extents, const Ints& strides, cudnnDataType_t type) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id > AttentionPlans::mask)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, id == AttentionPlans::scale)
        .finalize();
  }

  Descriptor inner(const Extents& extents, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return tensor(++last_id_, extents, row_major_strides(extents), type);
  }

  Descriptor multiply(const Descriptor& a, const Descriptor& b, const Descriptor& result) {
    const Descriptor settings = Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
                                    .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    operations.emplace_back(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
        .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
        .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
        .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result)
        .finalize();
    return result;
  }

  Descriptor pointwise(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands, const Descriptor& result) {
    operations.push_back(cuda::pointwise(mode, DType::f32, operands, result));
    return result;
  }

  Descriptor reduce(cudnnReduceTensorOp_t kind, const Descriptor& x, const Descriptor& result) {
    const Descriptor settings = Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                    .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind)
                                    .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                    .finalize();
    operations.emplace_back(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
        .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result)
        .finalize();
    return result;
  }

  cudnnDataType_t half_;
  int64_t last_id_ = AttentionPlans::mask;
};

}  // namespace

std::optional<Descriptor> AttentionPlans::find(const AttentionSizes& sizes, bool has_mask, DType type,
                                               cudnnHandle_t handle) {
  const Ints family{static_cast<int64_t>(type), has_mask ? 1 : 0, sizes.heads, sizes.key_heads, sizes.key_width,
                    sizes.value_width};
  Ints problem = family;
  problem.insert(problem.end(), {sizes.batch, sizes.queries, sizes.keys});
  for (const AttentionSizes::Rows& rows : {sizes.query, sizes.key, sizes.value, sizes.mask})
    problem.insert(problem.end(), {rows.batch_stride, rows.head_stride, rows.row_stride});

  return plans_.get(problem, [&]() -> std::optional<Descriptor> {
    Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    if (!graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, AttentionGraph(sizes, has_mask, type).operations)
             .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
             .set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, CUDNN_TYPE_BOOLEAN, true)
             .try_finalize() ||
        !heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
             .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
             .try_finalize()) {
      return std::nullopt;
    }
    const Descriptor& kernels = kernels_.get(family, [&] {
      return Descriptor(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)
          .set(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, graph)
          .finalize();
    });
    constexpr int64_t kMostConsidered = 4;
    for (const Descriptor& engine :
         heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostConsidered)) {
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      if (plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine)
              .set(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, kernels)
              .try_finalize()) {
        return plan;
      }
    }
    return std::nullopt;
  });
}

}  // namespace cntk::cuda
