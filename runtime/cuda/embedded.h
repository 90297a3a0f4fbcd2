#pragma once

#include <string_view>

// The text of the files in device/, and of all those in ops/portable/.
namespace cntk::cuda {

// Whole kernels that move bytes.
extern const std::string_view fetch_text, copy_text, copy_all_text, copy_matrices_text, fill_text, pad_matrix_text,
    pack_weights_text;

// What goes ahead of every kernel.
extern const std::string_view prelude_text, arguments_text;

// Parts, which generated code completes.
extern const std::string_view engine_trial_text, rows_text, runs_text, flash_attention_text, depthwise_text,
    persistent_rnn_text, columns_text, gemm_sm90_tma_text, gemm_mma_text, cached_attention_text, gemm_skinny_text,
    widen_blocks_text, flash_attention_mma_text, flash_attention_long_text, portable_kernels_text;

}  // namespace cntk::cuda
