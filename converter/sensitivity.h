#pragma once

#include <functional>
#include <vector>

namespace cntk::converter {

/// The error of a model in which the layers at these positions have the lower precision.
using ErrorOf = std::function<double(const std::vector<size_t>& lowered)>;

/// The few of `count` layers that must keep their precision for the error to be at most `aim`, and for that of
/// each one alone to be at most `aim_for_one`.
std::vector<size_t> sensitive_layers(size_t count, double aim, double aim_for_one, const ErrorOf& error_of);

}  // namespace cntk::converter
