// Part of CNTKLibrary.h.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
#include <atomic>

#include "engine.h"

namespace CNTK {
namespace detail {

inline std::atomic<size_t>& thread_limit() {
  static std::atomic<size_t> threads(0);
  return threads;
}

}  // namespace detail

/// For functions that have yet to be evaluated. 0, the default, means every core.
inline void SetMaxNumCPUThreads(size_t threads) { detail::thread_limit() = threads; }

enum class DeviceKind : unsigned int { CPU, GPU };

class DeviceDescriptor final {
 public:
  static DeviceDescriptor CPUDevice() { return DeviceDescriptor(-1); }
  static DeviceDescriptor GPUDevice(unsigned int id) {
    if (id >= static_cast<unsigned int>(cntk_gpu_count()))
      throw std::invalid_argument("there is no gpu:" + std::to_string(id) + "; this machine has:\n" +
                                  cntk_describe_system());
    return DeviceDescriptor(static_cast<int>(id));
  }
  /// The GPUs, and then the CPU.
  static const std::vector<DeviceDescriptor>& AllDevices() {
    static const std::vector<DeviceDescriptor> all = [] {
      std::vector<DeviceDescriptor> found(1, CPUDevice());
      for (int gpu = cntk_gpu_count(); gpu-- > 0;) found.insert(found.begin(), DeviceDescriptor(gpu));
      return found;
    }();
    return all;
  }
  /// The first of all, unless another has been set.
  static DeviceDescriptor UseDefaultDevice() {
    const int gpu = Chosen();
    return gpu == kNoneChosen ? AllDevices()[0] : DeviceDescriptor(gpu);
  }
  /// Devices can't be locked, so asking for that fails.
  static bool TrySetDefaultDevice(const DeviceDescriptor& device, bool lock = false) {
    if (!lock) Chosen() = device.gpu_;
    return !lock;
  }

  DeviceKind Type() const { return gpu_ < 0 ? DeviceKind::CPU : DeviceKind::GPU; }
  unsigned int Id() const { return gpu_ < 0 ? 0 : gpu_; }
  std::wstring AsString() const { return gpu_ < 0 ? L"CPU" : L"GPU[" + std::to_wstring(gpu_) + L"]"; }
  bool operator==(const DeviceDescriptor& other) const { return gpu_ == other.gpu_; }
  bool operator!=(const DeviceDescriptor& other) const { return gpu_ != other.gpu_; }

 private:
  enum { kNoneChosen = -2 };
  static std::atomic<int>& Chosen() {
    static std::atomic<int> gpu(kNoneChosen);
    return gpu;
  }
  explicit DeviceDescriptor(int gpu) : gpu_(gpu) {}

  int gpu_;  // negative for the CPU
};

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
