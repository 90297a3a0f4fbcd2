#pragma once

#include "converter/convert.h"

namespace cntk::converter {

/// Scores the source and the result on the data, or else on seeded inputs. Returns the largest
/// difference, as a share of an output's largest magnitude. If that is more than rounding explains, fails, naming the
/// first node that differs.
double verify(const ModelSource& source, const Artifact& result, const Settings& settings,
              const std::optional<DataSet>& data);

/// Scores both on the data, and says for each output what a lower precision has cost.
std::vector<std::string> measure_loss(const ModelSource& source, const Artifact& result, const Settings& settings,
                                      const DataSet& data);

}  // namespace cntk::converter
