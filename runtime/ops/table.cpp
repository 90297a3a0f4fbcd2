#include "ops/table.h"

#include <array>

#include "ops/assumption.h"
#include "ops/attention.h"
#include "ops/block_quantized.h"
#include "ops/control.h"
#include "ops/conv_pool.h"
#include "ops/detection.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/estimators.h"
#include "ops/fused_dense.h"
#include "ops/gathers.h"
#include "ops/indexing.h"
#include "ops/kv_cache.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/measuring.h"
#include "ops/metrics.h"
#include "ops/normalization.h"
#include "ops/quantized.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/regions.h"
#include "ops/rotary.h"
#include "ops/scan.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk {

std::span<const Operation* const> all_operations() {
  static constexpr std::array kAll{&op::accumulate,
                                   &op::align_index,
                                   &op::assume,
                                   &op::attention,
                                   &op::block_quantized_dense,
                                   &op::branch,
                                   &op::cache_append,
                                   &op::cache_table,
                                   &op::check_index,
                                   &op::column_sums,
                                   &op::concat,
                                   &op::constant,
                                   &op::conv,
                                   &op::conv_nhwc,
                                   &op::conv_weight_gradient,
                                   &op::couple_pairs,
                                   &op::ctc_loss,
                                   &op::dense,
                                   &op::densify,
                                   &op::dequantize,
                                   &op::determinant,
                                   &op::edge_index,
                                   &op::edit_counts,
                                   &op::elementwise,
                                   &op::frame_index,
                                   &op::fused_dense,
                                   &op::gather,
                                   &op::gather_2d,
                                   &op::gemm,
                                   &op::input,
                                   &op::length_offsets,
                                   &op::length_order,
                                   &op::lookup,
                                   &op::loop,
                                   &op::matmul,
                                   &op::mean_ndcg,
                                   &op::measure,
                                   &op::moments,
                                   &op::non_zero,
                                   &op::normalize,
                                   &op::one_hot,
                                   &op::owner_index,
                                   &op::pack_index,
                                   &op::pad_index,
                                   &op::pool,
                                   &op::pool_gradient,
                                   &op::pool_nhwc,
                                   &op::pool_maxima,
                                   &op::propose_regions,
                                   &op::quantization_range,
                                   &op::quantize,
                                   &op::quantized_add,
                                   &op::quantized_layer,
                                   &op::random_uniform,
                                   &op::range_to,
                                   &op::reduce,
                                   &op::reinterpret,
                                   &op::reshape,
                                   &op::roi_align,
                                   &op::roi_pool,
                                   &op::rotary,
                                   &op::scan,
                                   &op::scatter,
                                   &op::scatter_index,
                                   &op::segment_reduce,
                                   &op::shift,
                                   &op::shift_index,
                                   &op::size_of,
                                   &op::slice,
                                   &op::softmax,
                                   &op::sort_order,
                                   &op::step_index,
                                   &op::step_loop,
                                   &op::summed_map,
                                   &op::suppress_overlaps,
                                   &op::tensor_scatter,
                                   &op::top_k,
                                   &op::transpose,
                                   &op::tree_ensemble,
                                   &op::uniform_offsets,
                                   &op::unpack_index,
                                   &op::unpool_nhwc,
                                   &op::weighted_gather,
                                   &op::where_index,
                                   &op::window_index};
  return kAll;
}

}  // namespace cntk
