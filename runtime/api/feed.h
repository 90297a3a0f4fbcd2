#pragma once

#include <span>

#include "exec/arena.h"
#include "graph/model_graph.h"

namespace cntk {

/// A caller's data. The fields are those of cntk_tensor.
struct TensorView {
  DType dtype = DType::f32;
  const void* values = nullptr;
  std::span<const int64_t> shape;
  std::span<const int64_t> sequence_starts;
  const int64_t* row_starts = nullptr;
  const int64_t* columns = nullptr;
  bool on_gpu = false;
};

/// Whether a GPU's kernels can use a caller's buffer in place.
inline bool is_aligned_for_gpu(const void* address) {
  constexpr uintptr_t kAlignment = 256;
  return reinterpret_cast<uintptr_t>(address) % kAlignment == 0;
}

/// Fails unless the address is in the memory of the stream's GPU.
void check_on_gpu(const void* address, const Device& device, const Stream& stream);

/// Finds the shape of data for a port, whose samples may have been given flat. Fails if it does not suit.
void take_extents(const Port& port, std::span<const int64_t> given, Extents& extents);

struct CacheBlock;

/// Host data, where a device can read it: in place if it shares memory, else in a copy that is reused.
class DeviceCopy {
 public:
  void assign(const void* from, size_t bytes, const Device& device, Stream& stream);
  /// For data that is on the GPU already, and may not have been computed yet.
  void borrow(const void* from, size_t bytes, Stream& stream);
  /// Before each run, copies borrowed data that can't be read where it is.
  void refresh(Stream& stream) const;
  const void* address() const { return address_; }

 private:
  Arena arena_;
  const void* address_ = nullptr;
  std::span<const std::byte> misaligned_;
};

/// One input of a session: checked, converted to the type and form that the graph takes, and on the device.
class Feed {
 public:
  /// On failure the input is left unset.
  void assign(const Port& port, const TensorView& given, bool as_sparse, const Device& device, Stream& stream);

  /// For a past that lies in a KV cache. The block is null if each sequence has its own.
  void assign_past(const Port& port, std::span<const int64_t> shape, std::shared_ptr<const CacheBlock> block);

  /// Data of the given shape, which is zeros unless it has values. The arrays belong to this feed.
  TensorView stand_in(const Port& port, TensorView given);

  bool is_set = false;
  bool is_sparse = false;
  Extents extents;
  int64_t entries = 0;  ///< of sparse data
  DeviceCopy values, row_starts, columns;
  std::span<const int64_t> sequence_starts;
  std::shared_ptr<const CacheBlock> cache;  ///< of a past that lies there, and has no `values`

 private:
  void take_sequences(std::span<const int64_t> given, Stream& stream);
  TensorView compressed(const TensorView& dense, int64_t rows, int64_t width);
  TensorView expanded(const TensorView& sparse, int64_t rows, int64_t width);

  Arena starts_;
  std::vector<double> made_values_;
  Ints made_starts_, made_columns_;
  std::vector<std::byte> converted_;
  std::vector<uint8_t> zeros_;
  Ints zero_starts_, zero_columns_;
};

}  // namespace cntk
