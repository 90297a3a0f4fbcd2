#pragma once

#include "data/loader/deserializer.h"

namespace cntk::loader {

struct JoinPart {
  DeserializerPtr data;
  /// How long its sequences are beside those of the first part. One frame that `expands` stands for them all.
  enum class Length { own, same, expands } length = Length::own;
};

/// The streams of all the parts, joined by key. The first decides the chunks; another that can't look up keys is held
/// in memory. A sequence that some part lacks, or has at the wrong length, is left out with a warning.
DeserializerPtr join_by_key(std::vector<JoinPart> parts, Warn warn);

}  // namespace cntk::loader
