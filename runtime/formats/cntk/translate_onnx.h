#pragma once

// A network may hold ONNX's nodes as they are, and the ONNX importer translates them. Such a node's operation is
// "onnx::" and the operator's name. Its attributes are:
//
//   "onnx"        the bytes of a model with just that node. Its inputs are the operands, which include what bodies read
//                 from outside, and have an element type where the file declares one. "output" counts its outputs.
//   "weights"     the positions of the operands that were the file's weights or running statistics
//   "mixes_rows"  the file's results for a sample may depend on the other samples
//   "frozen"      training leaves its running statistics alone

#include "formats/cntk/translation.h"

namespace cntk {

constexpr std::string_view kOnnxPrefix = "onnx::";

inline bool is_onnx(std::string_view operation) { return operation.starts_with(kOnnxPrefix); }

/// The attribute "onnx".
void parse_onnx_part(const NetworkNode& node, onnx::Model& part);

/// An ONNX node works on whole tensors. Its result has the dynamic axes of what it comes from, if it has their rows.
Variable translate_onnx(const TranslateContext& context);

/// The type that the file gives the result of an ONNX node, if that is a half; otherwise the type in which it is held.
DType declared_dtype(const Variable& result);
/// Whether it is a tensor, as opposed to one of ONNX's sequences.
bool is_tensor(const Variable& variable);
/// The result of an ONNX node, as the output of a model.
Value as_onnx_output(const Variable& result);

}  // namespace cntk
