#pragma once

#include "graph/operation.h"

// Gathers that a pass has fused, for a device that accepts them.
namespace cntk::op {

/// Takes data, and vectors of indices for its "axis" and for the next. This is padding, and resizing to the nearest
/// pixel.
extern const Operation gather_2d;
/// Takes data, and indices and weights [taps, ...]. Each position's taps are gathered along the "axis", weighted and
/// summed. This is interpolation.
extern const Operation weighted_gather;

}  // namespace cntk::op
