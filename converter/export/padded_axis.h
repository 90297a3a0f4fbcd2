#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

namespace cntk::converter {

/// A sequence axis whose sequences are padded to one length. A packed tensor becomes [batch * time, ...], so whatever
/// works frame by frame stays as it is, and only the row indices need working out anew.
struct PaddedAxis {
  PaddedAxis(const Value& sequence_lengths, Dim padded_length);
  /// Padded to the longest. `symbol` names that length.
  PaddedAxis(const Value& sequence_lengths, const std::string& symbol);

  Dim frames() const { return batch * time; }
  /// 1 where there is a frame: int64 [batch, time].
  Value mask() const;
  /// The rows of x as [batch, time, ...], with `fill` in the padding.
  Value unpacked(const Value& x, double fill) const;

  Dim batch, time;
  Value lengths;    ///< [batch, 1]
  Value positions;  ///< [time]
  Value starts;     ///< [batch, 1]
};

/// The results of a host operation that makes row indices, as plain arithmetic. None if it is not one.
/// `attributes` and `inputs` are already padded; `axis_of` gives the axis of an operand that is offsets, and `made`
/// receives a new axis.
Values padded_indices(const Node& node, const Attributes& attributes, const Values& inputs,
                      const std::function<const PaddedAxis&(size_t)>& axis_of, std::optional<PaddedAxis>& made);

}  // namespace cntk::converter
