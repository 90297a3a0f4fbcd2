#pragma once

#include "exec/device.h"

namespace cntk::test {

/// The CPU, behaving as a GPU does: it has memory of its own, and does queued work only when it is waited for. So a
/// missing transfer or wait gives wrong numbers on any machine.
std::unique_ptr<Device> open_late_device(size_t slice_bytes = 0);

}  // namespace cntk::test
