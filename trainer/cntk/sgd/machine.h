#pragma once

#include "config/config.h"
#include "exec/device.h"
#include "formats/cntk/network.h"
#include "sgd/log.h"

namespace cntk::sgd {

/// Where, and in what precision, a command computes: deviceId, precision and numCPUThreads.
class Machine {
 public:
  explicit Machine(const Config& command);

  /// The first call makes the choice, and logs it. It warns if `network` can't be computed in the config's precision.
  std::unique_ptr<Device> open(const Network& network, Log& log);

  DType precision() const { return precision_; }
  int threads() const { return threads_; }

 private:
  std::unique_ptr<Device> choose(Log& log) const;
  void settle_precision(const Network& network, const Device& device, Log& log);

  std::optional<Setting> device_id_, precision_key_;
  std::string device_;  // empty while it is automatic
  bool has_chosen_ = false;
  DType precision_ = DType::f32;
  int threads_;
};

}  // namespace cntk::sgd
