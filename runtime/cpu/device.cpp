#include "cpu/device.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/gemm_int8.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_ops.h"
#include "exec/fallback.h"
#include "exec/plain_launch.h"

namespace cntk::cpu {
namespace {

struct Tuned {
  bool (*accepts)(const Node&);
  std::unique_ptr<Kernel> (*compile)(const Node&);
  bool takes_any_type = false;
};

constexpr std::array kTuned{
    Tuned{accepts_winograd, compile_winograd},
    Tuned{accepts_narrow_layer, compile_narrow_layer},
    Tuned{accepts_layer, compile_layer},
    Tuned{accepts_depthwise, compile_depthwise, true},
    Tuned{accepts_quantizing, compile_quantizing, true},
    Tuned{accepts_attention, compile_attention},
    Tuned{accepts_maps, compile_maps, true},
    Tuned{accepts_cell, compile_cell},
    Tuned{accepts_rows, compile_rows},
    Tuned{accepts_gemm, compile_gemm},
    Tuned{accepts_columns, compile_columns},
    Tuned{accepts_group_norm, compile_group_norm},
    Tuned{accepts_onednn, compile_onednn},
    Tuned{accepts_gathers, compile_gathers, true},
    Tuned{accepts_top_k, compile_top_k},
    Tuned{accepts_block_layer, compile_block_layer},
};

const Tuned* find_tuned(const Node& node) {
  const auto* found = std::ranges::find_if(kTuned, [&](const Tuned& tuned) {
    return (tuned.takes_any_type || computed_as(node.types()[0].dtype) == DType::f32) && tuned.accepts(node);
  });
  return found == kTuned.end() ? nullptr : found;
}

Launch bind_plain(const Call& call, Stream& stream) { return plain_launch(call, &CpuStream::pool_of(stream)); }

std::string instruction_sets(const AmxUnit* tiles) {
  return format("{}{}{}", vector_ops().instruction_set, byte_ops().has_dot_product ? ", VNNI" : "",
                tiles != nullptr ? ", AMX" : "");
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const AmxUnit* tiles) : tiles_(tiles) {}

  std::string name() const override { return format("cpu ({})", instruction_sets(tiles_)); }
  bool shares_host_memory() const override { return true; }
  bool multiplies_in(DType /*half*/) const override { return false; }
  bool runs_layers_in(DType half) const override { return half == DType::bf16 && tiles_ != nullptr; }
  bool accepts(const Node& node) const override {
    return accepts_half_layer(node) || accepts_quantized_layer(node) || find_tuned(node) != nullptr;
  }
  bool packs_weights(const Node& node) const override {
    return accepts(node) && (accepts_layer(node) || accepts_narrow_layer(node) || accepts_quantized_layer(node));
  }

  std::unique_ptr<Kernel> compile(const Node& node) const override {
    return with_fallback(*this, compile_tuned(node), bind_plain);
  }

  std::shared_ptr<std::byte> upload(const Tensor& constant) const override { return constant.storage(); }
  std::unique_ptr<Stream> open_stream(int threads) const override { return std::make_unique<CpuStream>(threads); }

 private:
  /// Null for types and operations that are rarely hot.
  std::unique_ptr<Kernel> compile_tuned(const Node& node) const {
    if (tiles_ != nullptr && accepts_half_layer(node)) return compile_half_layer(node, *tiles_);
    if (tiles_ != nullptr && accepts_half_attention(node)) return compile_half_attention(*tiles_);
    if (accepts_quantized_layer(node)) return compile_quantized_layer(node, tiles_);
    const Tuned* tuned = find_tuned(node);
    return tuned != nullptr ? tuned->compile(node) : nullptr;
  }

  const AmxUnit* tiles_;
};

}  // namespace

std::unique_ptr<Device> open_device(const AmxUnit* tiles) { return std::make_unique<CpuDevice>(tiles); }

std::string describe() {
  return format("oneDNN {}\ncpu: {}, {} cores\n", onednn_version(), instruction_sets(native_amx()), available_cores());
}

}  // namespace cntk::cpu
