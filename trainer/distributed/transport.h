#pragma once

#include "distributed/world.h"
#include "exec/device.h"

namespace cntk::distributed {

/// Runs collectives beside the work of a stream.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Such as "NCCL".
  virtual std::string description() const = 0;
  /// Where it reads and writes.
  virtual Place place() const = 0;
  /// Begins after what the stream holds so far. Returns what makes the stream wait for its end. Both buffers lie in
  /// `memory`.
  virtual std::function<void()> start(cntk_collective collective, const void* from, void* to, int64_t count,
                                      std::shared_ptr<void> memory, Stream& stream) = 0;
};

/// NCCL if each rank has a GPU of its own, and otherwise MPI. Needs all processes.
std::unique_ptr<Transport> open_transport(const Device& device);

}  // namespace cntk::distributed
