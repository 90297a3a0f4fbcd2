#pragma once

#include "formats/onnx/import.h"

namespace cntk::onnx {

/// ONNX's Scan as one of our own, which devices run far faster than a Loop. `operands` are `states` values [batch, ...]
/// and then values [time, batch, ...]. Empty unless the body plainly treats each row of the batch on its own.
Values scan_by_rows(const ImportContext& context, const Values& operands, size_t states);

}  // namespace cntk::onnx
