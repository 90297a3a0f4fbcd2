// What a run was trained from, so that a later one can tell whether its config still says the same.
#pragma once

#include "config/config.h"
#include "formats/cntk/network.h"

namespace cntk::sgd {

/// The regular files whose paths are the value, or any value within it. It counts every such key as read.
std::vector<std::string> files_named_in(const Setting& setting);

/// Of its size and contents. A large file is only sampled, at even intervals.
uint32_t fingerprint_of_file(const std::string& path);

/// Of its nodes, their settings and their links; not of its weights, or its precision.
uint32_t fingerprint_of(const Network& network);

/// Whether the parameters that learn have the same shapes, in any order.
bool learns_same_shapes(const Network& a, const Network& b);

}  // namespace cntk::sgd
