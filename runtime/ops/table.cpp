#include "ops/table.h"

#include <array>

#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/metrics.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/sequences.h"
#include "ops/windows.h"

namespace cntk {

std::span<const Operation* const> all_operations() {
  static constexpr std::array kAll{
      &op::align_index,    &op::check_index,     &op::concat,         &op::constant,      &op::conv,
      &op::conv_last,      &op::ctc_loss,        &op::dense,          &op::densify,       &op::edge_index,
      &op::edit_counts,    &op::elementwise,     &op::frame_index,    &op::gather,        &op::input,
      &op::length_offsets, &op::length_order,    &op::lookup,         &op::matmul,        &op::mean_ndcg,
      &op::one_hot,        &op::owner_index,     &op::pack_index,     &op::pad_index,     &op::pool,
      &op::pool_last,      &op::propose_regions, &op::random_uniform, &op::range_to,      &op::reduce,
      &op::reshape,        &op::roi_pool,        &op::scan,           &op::scatter_index, &op::segment_reduce,
      &op::shift,          &op::shift_index,     &op::size_of,        &op::slice,         &op::softmax,
      &op::step_index,     &op::step_loop,       &op::top_k,          &op::transpose,     &op::uniform_offsets,
      &op::unpack_index,   &op::unpool_last,     &op::where_index,    &op::window_index};
  return kAll;
}

}  // namespace cntk
