#pragma once

#include "graph/operation.h"

// Sequences are packed: a tensor [frames, ...] goes with int64 offsets [batch + 1]. Almost every operation along a
// sequence is a Gather of rows, at indices that the host works out from the offsets; -1 stands for "no row".
namespace cntk {

namespace op {
extern const Operation shift, owner_index, shift_index, edge_index, align_index, unpack_index, pack_index,
    uniform_offsets, length_offsets, where_index, frame_index, scatter_index, window_index;
}  // namespace op

/// A dynamic axis. Two tensors share an axis when they share its offsets.
struct SequenceAxis {
  Value offsets;
  Dim frames;

  Dim batch() const { return offsets.dim(0) - 1; }
  bool operator==(const SequenceAxis&) const = default;
};

/// The frames of sequences, with their axis.
struct Sequences {
  Value frames;
  SequenceAxis axis;
};

/// x [batch, ...], repeated for each frame.
Value broadcast_to_frames(const Value& x, const SequenceAxis& axis);
/// The frame that lies `distance` from the start or the end of each sequence, or the nearest if it is too short.
Value edge_frames(const Sequences& x, bool from_end, int64_t distance = 0);
/// x on another axis. The run fails unless each sequence has the same length on both, or one frame in x.
Value align(const Sequences& x, const SequenceAxis& axis);

/// Each frame becomes the one `delay` earlier; a negative delay looks ahead. Where there is none, `initial`
/// [batch, |delay|, ...] stands in: its row r is what lies r + 1 beyond the edge.
Value shift(const Sequences& x, int64_t delay, const Value& initial);

/// Rows [batch, longest] that unpack sequences for gather(). `symbol` names the longest length.
Value unpack_index(const SequenceAxis& axis, const std::string& symbol);
/// The leading frames of x [batch, width, ...], packed.
Value pack(const Value& x, const SequenceAxis& axis);

SequenceAxis uniform_axis(const Dim& batch, const Dim& length);
/// From lengths [batch], of any type. `symbol` names the number of frames.
SequenceAxis axis_from_lengths(const Value& lengths, const std::string& symbol);

/// Each position within its sequence, as often as `counts` [frames] says; fractions add up. As int64.
Sequences where(const Sequences& counts, const std::string& symbol);
/// Turns positions within sequences into rows of `source`.
Value frame_index(const Sequences& positions, const SequenceAxis& source);
/// Adds each row of x into the row that `rows` names, of `count` rows.
Value scatter_rows(const Value& x, const Value& rows, const Dim& count);

struct SequenceWindow {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  enum class Padding { none, centered, causal } padding = Padding::none;
};

/// The taps of a window that slides along each sequence: [frames, kernel, ...], with zeros beyond the ends.
Sequences sliding_windows(const Sequences& x, const SequenceWindow& window, const std::string& symbol);

}  // namespace cntk
