#pragma once

#include <mutex>

#include "exec/device.h"
#include "graph/model_graph.h"

namespace cntk {

/// A pool of rows in a device's memory, each for what one sequence of a streaming model remembers. Any thread may use
/// it.
class StateRows {
 public:
  /// Goes back to the pool with its last owner, which the pool must outlive.
  using Row = std::shared_ptr<std::byte>;

  /// One of the model's carried states.
  struct Part {
    size_t bytes() const { return count * size_of(dtype); }

    DType dtype;
    int64_t count;
    size_t offset;
  };

  StateRows(const ModelGraph& model, const Device& device);

  const std::vector<Part>& parts() const { return parts_; }
  size_t row_bytes() const { return row_bytes_; }
  /// A row of zeros.
  const std::byte* blank() const { return constants_.get(); }
  /// In float32.
  const std::byte* flag(bool value) const { return blank() + (value ? row_bytes_ : 0); }

  /// Its contents are arbitrary.
  Row take();
  /// A whole row, to or from the host.
  void transfer(void* to, const void* from);

 private:
  std::vector<Part> parts_;
  size_t row_bytes_ = 0;
  std::mutex mutex_;
  std::unique_ptr<Stream> stream_;
  std::shared_ptr<std::byte> constants_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::vector<std::byte*> free_;
};

}  // namespace cntk
