#pragma once

#include <array>
#include <mutex>

#include "exec/program.h"
#include "formats/plan/reader.h"

namespace cntk {

/// A model, compiled for a device. Sessions on any threads share it.
class Model {
 public:
  /// The model with some of its inputs taken as compressed rows.
  struct Variant {
    Variant(plan::Variant optimised, const Device& device)
        : description(std::move(optimised.model)), program(description.graph, device, optimised.packed) {}
    ModelGraph description;
    Program program;
  };

  /// `precision` is that of products; a device without half precision keeps float32.
  Model(ModelGraph source, std::unique_ptr<Device> device, DType precision);
  Model(plan::Compiled compiled, std::unique_ptr<Device> device);

  /// The ports, which are the same in every variant.
  const ModelGraph& description() const { return variants_[0]->description; }
  const Device& device() const { return *device_; }
  DType precision() const { return precision_; }
  size_t find_input(std::string_view name) const;

  /// V1 files declare one-hot inputs as dense. The widest input that is declared so, and that would profit from being
  /// sparse, has a second variant; -1 if there is none.
  int optional_sparse_input() const { return optional_sparse_; }
  /// Whether the graph should take an input as compressed rows, given the form in which it is fed.
  bool takes_sparse(size_t input, bool fed_sparse) const {
    return description().inputs[input].sparse_starts >= 0 ||
           (static_cast<int>(input) == optional_sparse_ && fed_sparse);
  }
  /// The second is compiled when first needed.
  const Variant& variant(bool with_optional_sparse) const;

  /// Both variants, with what their kernels have packed so far.
  plan::Compiled compiled() const;

  /// Why a sequence can't go on from an earlier call; empty if it can.
  std::string obstacle_to_streaming;
  /// Of the files that it came from, which bounds what it may demand. A graph that a program built has no bound.
  std::optional<int64_t> stored_bytes;

 private:
  std::unique_ptr<Variant> compile(ModelGraph model) const;

  std::unique_ptr<Device> device_;
  DType precision_;
  int optional_sparse_ = -1;
  mutable std::mutex mutex_;
  mutable ModelGraph second_source_;  // until it is compiled
  mutable std::array<std::unique_ptr<Variant>, 2> variants_;
};

}  // namespace cntk
