#pragma once

#include <atomic>
#include <functional>

#include "graph/operation.h"

namespace cntk {

enum class Place : uint8_t { host, device };

/// What a run throws when its stream has been cancelled.
struct Cancelled : std::exception {
  const char* what() const noexcept override { return "the run was cancelled"; }
};

/// A part of a recording.
struct Task {
  std::function<void()> queue;
  std::vector<size_t> after;  ///< the earlier tasks that must have ended before it begins
};

/// Work that has been recorded, such as a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Queues it, on the addresses that it was recorded with.
  virtual void replay() = 0;
  /// Puts what `queue` queues in the place of a task, for later replays. If that is not possible it returns false, and
  /// the recording must not be used again.
  virtual bool update(size_t task, const std::function<void()>& queue) = 0;
};

/// One session's queue of work on a device, with the threads, handles and memory that it needs.
class Stream {
 public:
  struct Copy {
    void* to;
    const void* from;
    size_t bytes;
  };

  /// A matrix of reals. Sizes are in elements.
  struct MatrixCopy {
    void* to;
    const void* from;  ///< null for zeros
    DType to_type, from_type;
    int64_t to_stride, from_stride, rows, columns;
  };

  virtual ~Stream() = default;

  /// Makes the device current on this thread.
  virtual void activate() {}
  /// Host memory from here is the kind that the device copies fastest.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes, Place place) = 0;
  /// Between any two places, in order with the other work.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Many small ones, within the device's memory. None writes what another reads.
  virtual void copy_all(std::span<const Copy> copies) {
    for (const auto& [to, from, bytes] : copies) copy(to, from, bytes);
  }
  /// Within the device's memory, or to host memory from allocate(). None writes what another reads or writes.
  virtual void copy_matrices(std::span<const MatrixCopy> copies);
  /// Waits for all queued work, and throws what went wrong in it.
  virtual void synchronize() {}

  /// Frees what it keeps for launches. Those that have been bound must not run again.
  virtual void trim() {}

  /// Whether an address is in this device's own memory, as opposed to the host's or another device's.
  virtual bool is_device_memory(const void* /*address*/) const { return false; }
  /// Later work here waits for what is now queued on a stream of the caller's; and the other way round.
  virtual void follow(void* /*foreign*/) {}
  virtual void lead(void* /*foreign*/) {}

  /// How large a tensor may be and still be in the cache for the next step. With 0, batches are never cut into slices.
  virtual size_t slice_bytes() const { return 0; }

  virtual bool can_record() const { return false; }
  /// Records what the tasks queue, without running it.
  virtual std::unique_ptr<Recording> record(const std::vector<Task>& /*tasks*/) { return nullptr; }

  /// A device that compiles its kernels calls `foresee`, and then compiles all that it has asked for, side by side.
  virtual void compile_ahead(const std::function<void()>& /*foresee*/) {}

  /// Any thread may set it. While it is set, executors start no further step.
  std::atomic<bool> cancelled = false;
};

/// A kernel, ready for one set of sizes. It may be run on any buffers of those sizes.
struct Launch {
  std::function<void(const Buffers&)> run;
  size_t scratch_bytes = 0;
  /// It holds nothing of its own node, and so serves any with the same operation, attributes and types.
  bool serves_twins = false;
};

/// What a device has prepared for one node, such as packed weights. All sessions share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Called before bind() with what packed() gave in this build on this kind of device, or nothing. May replace pack().
  virtual void prepare(std::span<const Tensor> /*saved*/) {}
  /// Called after prepare() with the weights of a layer from whose node they have been detached.
  virtual void pack(const Tensor& /*weights*/) {}
  /// The weights that it has packed so far.
  virtual std::vector<Tensor> packed() const { return {}; }

  /// May be called from several threads. It is never called when every result is empty.
  virtual Launch bind(const Call& call, Stream& stream) const = 0;
  /// Asks for the code that such a call would need, but tunes nothing. Returns whether that will do for twins too.
  virtual bool foresee(const Call& call, Stream& stream) const { return bind(call, stream).serves_twins; }
};

/// A back end.
class Device {
 public:
  virtual ~Device() = default;

  /// Such as "gpu:0 (NVIDIA H200)".
  virtual std::string name() const = 0;
  virtual bool shares_host_memory() const = 0;
  /// Whether it has products in this type of half precision.
  virtual bool multiplies_in(DType half) const = 0;
  /// Whether at least the layers with constant weights have, which is enough for scoring.
  virtual bool runs_layers_in(DType half) const { return multiplies_in(half); }
  /// Lets products round float32 operands to TF32, if it can. It comes before any kernel is compiled.
  virtual void allow_tf32() {}
  virtual bool uses_tf32() const { return false; }

  /// How many chains of recorded work are worth running side by side.
  virtual int stream_count() const { return 1; }

  /// Whether the device has a kernel of its own for this node.
  virtual bool accepts(const Node& node) const = 0;
  /// Whether the layer's kernel would add a residual and activate, rather than leave that to another kernel.
  virtual bool fuses_epilogue(const Node& /*layer*/) const { return true; }
  /// Whether the node is a layer whose kernel reads only its own copy of the weights, and so implements pack().
  virtual bool packs_weights(const Node& /*node*/) const { return false; }
  /// Whether the device would run the stages of this Scan side by side, with their weights on the chip.
  virtual bool overlaps_stages(const Node& /*scan*/, DType /*precision*/) const { return false; }
  /// For a node that it accepts, or that has maps or a portable kernel. The node outlives the kernel.
  virtual std::unique_ptr<Kernel> compile(const Node& node) const = 0;
  virtual std::shared_ptr<std::byte> upload(const Tensor& constant) const = 0;
  virtual std::unique_ptr<Stream> open_stream(int threads) const = 0;
};

/// What a device module exports, under the name kModuleEntry. C++ objects cross this boundary, so the module returns
/// null unless `build` is the build that it belongs to.
struct DeviceModule {
  std::unique_ptr<Device> (*open)(int index);
  /// The module's libraries and devices, a line each.
  std::string (*describe)();
  int (*count)();
};
using ModuleEntry = const DeviceModule* (*)(const char* build);
constexpr const char* kModuleEntry = "cntk_device_module_1";

}  // namespace cntk
