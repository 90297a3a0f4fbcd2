#pragma once

#include "base/error.h"
#include "config/config.h"
#include "formats/cntk/network.h"

namespace cntk {

struct BuildOptions {
  /// Of inputs and parameters, those of loaded models included: f32 or f64.
  DType dtype = DType::f32;
  /// Varies every random initial value and dropout mask: CNTK's randomSeedOffset.
  uint64_t seed = 0;
};

struct BuiltNetwork {
  Network network;
  /// What the script printed, and its warnings, which begin with "WARNING: ".
  std::vector<std::string> messages;
  /// The parameters that were drawn at random, rather than loaded from a model or a file.
  std::vector<std::string> untrained;
};

/// Whether the command, or a section around it, has a network builder of any kind.
bool has_network_builder(const Config& command);

/// Reads the keys of the command's builder, and the scripts that may mention others, so that none is taken for unused.
void read_builder_keys(const Config& command);

/// Runs the command's SimpleNetworkBuilder, NDLNetworkBuilder or BrainScriptNetworkBuilder: the first that it has.
/// Every parameter has its shape and initial value. Errors lead with the user's file and line.
BuiltNetwork build_network(const Config& command, const BuildOptions& options);

}  // namespace cntk
