#pragma once

#include "formats/onnx/import.h"

// What the estimators of ai.onnx.ml share.
namespace cntk::onnx {

/// The first operand as real [rows, features]. A vector is one row.
Value feature_rows(const ImportContext& context);
/// An attribute of reals, from its "_as_tensor" form if the node has that. Empty if it has neither.
std::vector<double> reals_of(const ImportContext& context, const std::string& name);
Value vector_of(const std::vector<double>& numbers, DType dtype);

/// Scores [rows, classes], after the node's "post_transform".
Value transformed(const ImportContext& context, const Value& scores);

int64_t class_count(const ImportContext& context);
/// A classifier's two results, from the position of each row's class as [rows, 1].
Values classified(const ImportContext& context, const Value& positions, const Value& scores);

}  // namespace cntk::onnx
