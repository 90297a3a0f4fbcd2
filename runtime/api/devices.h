#pragma once

#include "exec/device.h"
#include "passes/passes.h"

namespace cntk {

/// "cpu", "gpu" or "gpu:N". A GPU that can't be used is an error that says what is missing.
std::unique_ptr<Device> open_device(std::string_view name);

/// The GPU with the most free memory.
std::unique_ptr<Device> open_freest_gpu();

/// The device outlives it.
Target target_of(const Device& device, DType precision);

/// 0 if there is no driver, or no module.
int gpu_count();

/// The libraries in use and the devices found, a line each.
std::string describe_system();

}  // namespace cntk
