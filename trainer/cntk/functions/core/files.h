#pragma once

#include "functions/networks.h"

namespace cntk::functions {

enum class FileFormat {
  native,
  onnx,
  cntk,              ///< V2
  cntk_if_possible,  ///< native, if a V2 file can't hold all of the graph
};

/// Writes atomically; as standard ONNX if the name ends in .onnx. Returns what the user should know of the conversion,
/// a sentence each.
std::vector<std::string> save(const FunctionPtr& root, const std::string& path, FileFormat format = FileFormat::native);
/// In the native format.
std::string save_bytes(const FunctionPtr& root);

struct Loaded {
  FunctionPtr root;
  bool is_onnx;  ///< the standard format, rather than one of CNTK's or ours
};

/// A model of any format, which is recognised by its bytes.
Loaded load(const std::string& path, const UserFactory& factory = {});
Loaded load_bytes(std::string_view bytes, const UserFactory& factory = {});

/// Gives the parameters and constants of `root` the values of their counterparts in the same model, as we or CNTK have
/// built it. Changes nothing if it fails.
void restore(const FunctionPtr& root, const FunctionPtr& source);
/// The value has the leaf's shape. One that is the same changes nothing, so a constant stays folded.
void restore_value(Variable& leaf, const Tensor& value);

}  // namespace cntk::functions
