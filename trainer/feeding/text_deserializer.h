#pragma once

#include "feeding/deserializer.h"

namespace cntk::feeding {

struct TextOptions {
  std::string path;
  int64_t chunk_bytes = 1;
  /// Each line is a sequence, whatever its id.
  bool skips_ids = false;
  /// How many bad sequences are left out, each with a warning, before one is an error.
  int64_t most_errors = 0;
  /// Sequences without ids are keyed by their line, from 0. That takes a count of all the lines before each chunk.
  bool needs_keys = false;
};

/// A CTF file. A chunk is a range of bytes, so there is no index, and nothing is scanned before the first is read.
/// After a failed read, the file is opened again a few times.
std::unique_ptr<Deserializer> open_text(TextOptions options, std::vector<data::StreamRequest> streams, Warn warn);

}  // namespace cntk::feeding
