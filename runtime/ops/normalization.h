#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
/// Takes x, and a scale and a bias along its last axis. With "groups" it is group normalisation with channels last: the
/// statistics are those of a run of channels in all the pixels of a sample.
extern const Operation normalize;
}  // namespace op

/// Divides each row of the last axis by sqrt(mean square + epsilon). If `centered`, its mean is subtracted first, which
/// is layer normalisation; otherwise it is RMS normalisation.
Value normalize(const Value& x, double epsilon, bool centered);

}  // namespace cntk
