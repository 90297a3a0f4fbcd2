#pragma once

#include "graph/graph.h"

namespace cntk::onnx {

class ImportContext;

/// The first `count` terms of the discrete Fourier transform of x [lines, parts, n], as [lines, 2, count]. A real
/// signal has one part. It has `period` numbers, of which x has the first, and the rest are zeros. An inverse is not
/// scaled.
Value fft(const ImportContext& context, const Value& x, const Dim& period, const Dim& count, bool inverse);

}  // namespace cntk::onnx
