#pragma once

#include "exec/device.h"

namespace cntk {

/// A device's launch of maps, or of a portable kernel. It is given only nodes that have no decomposition.
using PlainBinder = std::function<Launch(const Call&, Stream&)>;

/// The kernel that a device gives for a node. `tuned` may be null, and declines a call by giving an empty launch. The
/// whole node then runs as the reference interpreter runs it: decomposed as far as it goes, on plain kernels. So no
/// tuned kernel has a fallback of its own, which might compute something else. The device outlives the launches.
std::unique_ptr<Kernel> with_fallback(const Device& device, std::unique_ptr<Kernel> tuned, PlainBinder plain);

}  // namespace cntk
