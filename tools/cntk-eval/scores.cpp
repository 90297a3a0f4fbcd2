#include "scores.h"

namespace cntk::scoring {

Slice Scores::slice(size_t sequence, size_t index) const {
  const auto& [call, position] = places[sequence];
  const Output& output = calls[call][index];
  Extents extents = output.values.extents();
  if (output.starts.empty()) return {&output, std::move(extents), 0};
  const int64_t row_size = element_count(std::span(extents).subspan(1));
  extents[0] = output.starts[position + 1] - output.starts[position];
  if (!output.has_frames) extents.erase(extents.begin());
  return {&output, std::move(extents), output.starts[position] * row_size};
}

}  // namespace cntk::scoring
