#pragma once

#include "converter/artifact.h"
#include "converter/samples.h"

namespace cntk::converter {

/// How uint8 best stands for a value.
struct Calibration {
  float scale = 1;
  uint8_t zero = 0;
  /// The root mean square of what rounding changes, as a share of the value's own.
  double noise = 0;
};

/// By the name of the value.
using Calibrations = std::map<std::string, Calibration>;

/// Runs the model on the data, and fits each of the named float32 values. The data is read as for `source`, from which
/// the model was made.
Calibrations calibrate(const ModelSource& model, const std::vector<std::string>& values, const ModelGraph& source,
                       const DataSet& data);

}  // namespace cntk::converter
