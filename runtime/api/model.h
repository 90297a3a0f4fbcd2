#pragma once

#include <mutex>

#include "api/cache_pool.h"
#include "api/decoder.h"
#include "api/retranslator.h"
#include "api/state_rows.h"
#include "api/variant.h"

namespace cntk {

/// A model, compiled for a device. Sessions on any threads share it. A call that suits none of its variants, because of
/// the form of an input or a size that breaks an assumption, has another compiled.
class Model {
 public:
  /// `precision` is that of products; a device without half precision keeps float32. With a retranslator, the source
  /// may have ports and no graph.
  Model(ModelGraph source, std::unique_ptr<Device> device, DType precision,
        std::unique_ptr<Retranslator> retranslator = nullptr);
  Model(plan::Compiled compiled, std::unique_ptr<Device> device, std::unique_ptr<Retranslator> retranslator);

  /// The ports. In a call that breaks an assumption, an output may have another shape.
  const ModelGraph& description() const { return description_; }
  /// The inputs that have a default. Their indices follow those of the others.
  std::span<const Port> optional_inputs() const;
  /// Of either kind. Fails if there is none.
  const Port& input(size_t index) const;
  const Device& device() const { return *device_; }
  DType precision() const { return precision_; }
  size_t find_input(std::string_view name) const;

  /// V1 files declare one-hot inputs as dense. The widest input that is declared so, and that would profit from being
  /// sparse, has a second variant; -1 if there is none.
  int optional_sparse_input() const { return optional_sparse_; }
  /// Whether the graph should take an input as compressed rows, given the form in which it is fed.
  bool takes_sparse(size_t index, bool fed_sparse) const {
    return input(index).sparse_starts >= 0 || (static_cast<int>(index) == optional_sparse_ && fed_sparse);
  }

  /// What earlier attempts have shown about a call is in `call`, whose inputs are left to this function.
  std::shared_ptr<const Variant> variant_for(std::span<const Feed> feeds, onnx::CallSizes call) const;
  bool can_retranslate() const { return retranslator_ != nullptr; }

  /// The variants for dense and sparse inputs, with what their kernels have packed so far.
  plan::Compiled compiled() const;

  /// Where the states of its sequences live.
  StateRows& state_rows() const;

  /// Null unless it has a KV cache that stays in place.
  CachePool* caches() const { return caches_.get(); }
  /// Makes callers see it as a Decoder. Fails if it has no such cache.
  void stream_as_decoder();
  const ModelGraph& callers_ports() const { return decoder_ ? decoder_->ports : description_; }
  size_t find_callers_input(std::string_view name) const;
  const Decoder* decoder() const { return decoder_ ? &*decoder_ : nullptr; }

  /// Why a sequence can't go on from an earlier call; empty if it can.
  std::string obstacle_to_streaming;
  /// Of the files that it came from, which bounds what it may demand. A graph that a program built has no bound.
  std::optional<int64_t> stored_bytes;

 private:
  std::shared_ptr<const Variant> compile(ModelGraph model) const;
  void open_caches();
  void compile_sparse_variant() const;
  /// Empty if no graph could be other than the first.
  std::optional<ModelGraph> retranslate(std::span<const Feed> feeds, onnx::CallSizes call) const;
  std::vector<size_t> places_of(const ModelGraph& model) const;

  std::unique_ptr<Device> device_;
  DType precision_;
  ModelGraph description_;
  std::unique_ptr<Retranslator> retranslator_;
  int optional_sparse_ = -1;
  bool is_open_ = false;  // whether it has a cache has been settled
  std::unique_ptr<CachePool> caches_;
  std::optional<Decoder> decoder_;

  mutable std::once_flag has_state_rows_;
  mutable std::optional<StateRows> state_rows_;

  mutable std::mutex mutex_;
  mutable ModelGraph sparse_source_;                              // until it is compiled
  mutable std::vector<std::shared_ptr<const Variant>> variants_;  // oldest first
  mutable bool has_served_ = false;
};

}  // namespace cntk
