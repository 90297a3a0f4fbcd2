// Part of CNTKLibrary.h: devices.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <atomic>

#include "call.h"

namespace CNTK {

enum class DeviceKind : unsigned int { CPU, GPU };

inline const wchar_t* DeviceKindName(DeviceKind kind) { return kind == DeviceKind::CPU ? L"CPU" : L"GPU"; }

struct GPUProperties final {
  unsigned int deviceId;
  std::string name;
};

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

  static GPUProperties GetGPUProperties(const DeviceDescriptor& device) {
    if (device.gpu_ < 0) throw std::invalid_argument("the CPU has no GPU's properties");
    return {device.Id(), detail::narrow(detail::call<std::wstring>("Device.Name", {{"self", device}}))};
  }

  bool IsLocked() const { return false; }
  DeviceKind Type() const { return gpu_ < 0 ? DeviceKind::CPU : DeviceKind::GPU; }
  unsigned int Id() const { return gpu_ < 0 ? 0 : gpu_; }
  std::wstring AsString() const { return gpu_ < 0 ? L"CPU" : L"GPU[" + std::to_wstring(gpu_) + L"]"; }
  bool operator==(const DeviceDescriptor& other) const { return gpu_ == other.gpu_; }
  bool operator!=(const DeviceDescriptor& other) const { return gpu_ != other.gpu_; }

  detail::Datum Pack() const { return detail::Datum::Text(cntk::compat::device_name(gpu_)); }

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
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
