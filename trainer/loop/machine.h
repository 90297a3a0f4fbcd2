#pragma once

#include "config/config.h"
#include "exec/device.h"
#include "loop/log.h"

namespace cntk::loop {

/// Where, and in what precision, a command computes: deviceId, precision and numCPUThreads.
class Machine {
 public:
  explicit Machine(const Config& command);

  /// The first call makes the choice, and logs it.
  std::unique_ptr<Device> open(Log& log);

  DType precision() const { return precision_; }
  int threads() const { return threads_; }

 private:
  std::unique_ptr<Device> choose(Log& log) const;

  std::optional<Setting> device_id_;
  std::string device_;  // empty while it is automatic
  bool has_chosen_ = false;
  DType precision_ = DType::f32;
  int threads_;
};

}  // namespace cntk::loop
