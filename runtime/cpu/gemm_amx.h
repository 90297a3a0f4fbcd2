#pragma once

#include "cpu/amx.h"
#include "cpu/vector_epilogue.h"
#include "exec/device.h"

namespace cntk::cpu {

/// The products of a layer with one group on a matrix unit: in bytes, or with weights in bfloat16.
class AmxGemm {
 public:
  /// The columns in a panel of weights.
  static constexpr int64_t kPanel = 2 * AmxUnit::kLines;

  AmxGemm(const AmxUnit& unit, const Node& layer);

  size_t packed_bytes() const { return ceil_div(columns_, kPanel) * panel_bytes(); }
  /// Weights in uint8 are made signed, by taking 128 from them.
  Tensor packed(const Tensor& weights) const;

  /// `epilogue_of` is asked for each call. The packed weights outlive the launch, as does this.
  Launch bind(const Call& call, Stream& stream, const Tensor& packed,
              std::function<Epilogue(const Buffers&)> epilogue_of) const;

 private:
  struct Work;

  int64_t panel_bytes() const { return taps_ * pitch_ * kPanel; }
  void multiply(const Work& work) const;

  const AmxUnit& unit_;
  bool is_convolution_;
  int64_t element_, columns_, channels_, taps_, taps_in_a_run_;
  int64_t pitch_;  // the bytes of a pixel, with its padding
  int64_t step_bytes_ = AmxUnit::kLineBytes;
};

}  // namespace cntk::cpu
