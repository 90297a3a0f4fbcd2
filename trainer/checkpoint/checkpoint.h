#pragma once

#include <optional>

#include "base/tensor.h"
#include "checkpoint/progress.h"

namespace cntk {

/// What a run needs to go on, besides a model. schema/README.md defines the file.
struct Checkpoint {
  using Tensors = std::map<std::string, Tensor>;

  uint32_t model_checksum = 0;
  Progress progress;
  Tensors state;
  /// Within an epoch, by uid. They replace the model's.
  Tensors parameters;
};

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);

/// Whether there is a file, and it begins as ours do.
bool is_checkpoint(const std::string& path);
/// Fails if the file is damaged, or from a later release.
Checkpoint read_checkpoint(const std::string& path);

/// The name in `state` of the text that a worker's own program has left there.
std::string note_name(size_t rank);
/// The leader's, if the file is a checkpoint of ours that has one. The rest is neither read nor checked.
std::string read_note(const std::string& path);

}  // namespace cntk
