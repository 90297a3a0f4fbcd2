#pragma once

#include "api/variant.h"

namespace cntk {

/// A model with a KV cache, as one who streams it sees it: tokens come as packed sequences, states hold the cache, and
/// the inputs that only say where the tokens stand are supplied.
struct Decoder {
  enum class Supplied : uint8_t { mask, positions, shared_positions, starts, ends, last_positions };

  /// The variant has a cache.
  explicit Decoder(const Variant& variant);

  ModelGraph ports;  ///< without a graph; the position of each is the index of the model's own port
  std::vector<std::pair<size_t, Supplied>> supplied;  ///< by the index of the model's input
  /// Whether results stay the same when pasts are padded, so that sequences of different lengths can share a run.
  bool takes_padding = false;
};

}  // namespace cntk
