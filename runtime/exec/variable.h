#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "exec/device.h"

namespace cntk {

/// An order in which to keep a tensor's elements: as `split`, with the axes permuted. Empty for the model's own.
struct Arrangement {
  Shape kept_shape(const Extents& extents) const;
  /// Between the model's order and this one.
  Tensor kept(const Tensor& tensor) const;
  Tensor as_in_model(const Tensor& kept, const Extents& extents) const;
  Value as_in_model(const Value& kept, const Extents& extents) const;

  bool operator==(const Arrangement&) const = default;

  Extents split;
  Ints permutation;
};

/// A tensor that outlives calls, such as a weight or a learner's moment. Programs that are bound to it on one device
/// share one buffer there, and it crosses to the host only when the host asks. Any thread may use it.
class DeviceVariable {
 public:
  explicit DeviceVariable(const Tensor& value) : dtype_(value.dtype()), extents_(value.extents()), host_(value) {}

  DType dtype() const { return dtype_; }
  const Extents& extents() const { return extents_; }
  /// Rises with every change, and is 0 before the first. Whatever is made from the value is stale once it has risen.
  uint64_t version() const { return version_; }

  /// Waits for a program that is changing it. Nobody writes to the result.
  Tensor read();
  /// Keeps the tensor, which must have the variable's extents. Programs see it from their next run.
  void write(const Tensor& value);

  /// That of a program on the device that changes it, if there is one.
  std::optional<Arrangement> arrangement_on(std::string_view device);

 private:
  friend class VariableBinding;

  struct Buffer {
    std::string device;
    Arrangement arrangement;
    std::shared_ptr<std::byte> memory;
    std::optional<uint64_t> version;
  };
  struct User {
    std::shared_ptr<Buffer> buffer;
    Stream* stream;
    bool writes;
    std::thread::id runner;  ///< while its program runs
    bool is_queued = false;  ///< its stream may not have finished with the buffer
  };

  void attach(User& user, const std::string& device, const Arrangement& arrangement);
  void detach(User& user, bool keeps_value);
  void acquire(User& user);
  void release(User& user);
  bool is_shared_with_writers(const User& user);
  const Tensor& host_value();

  const DType dtype_;
  const Extents extents_;
  std::atomic<uint64_t> version_ = 0;
  std::mutex mutex_;
  std::condition_variable released_;
  std::optional<Tensor> host_;
  User* newest_ = nullptr;  // has the value whenever the host does not
  std::vector<User*> users_;
};

/// The variables of one program, in a device's memory.
class VariableBinding {
 public:
  struct Use {
    std::shared_ptr<DeviceVariable> variable;
    Arrangement arrangement;
    bool writes = false;  ///< the program changes it in place
  };

  /// Brings the buffers up to date, and keeps other programs from changing them, or from reading what this one changes.
  /// When it ends, the work must be finished, or queued on the binding's stream.
  class Lease {
   public:
    explicit Lease(VariableBinding& binding);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { release(); }

   private:
    void release();

    VariableBinding& binding_;
    size_t held_ = 0;
  };

  /// The stream outlives it.
  VariableBinding(std::vector<Use> uses, const Device& device, Stream& stream);
  VariableBinding(const VariableBinding&) = delete;
  VariableBinding& operator=(const VariableBinding&) = delete;
  /// What it has changed, and others still refer to, goes to the host.
  ~VariableBinding() { detach(); }

  /// It never moves.
  std::byte* address(size_t use) const { return users_[use].buffer->memory.get(); }
  /// False once another program on the device changes a variable in another arrangement, so that every change would
  /// reach this one through the host.
  bool shares_with_writers() const;

 private:
  void detach();

  std::vector<Use> uses_;
  std::vector<DeviceVariable::User> users_;
  std::vector<size_t> order_;  // all leases take variables in one order, so none can deadlock
  Stream& stream_;
};

}  // namespace cntk
