#pragma once

#include <map>
#include <variant>

#include "base/file.h"
#include "base/tensor.h"

namespace cntk::onnx {

/// An input or an output, in the file's own words.
struct Declared {
  /// A number, a name, or neither.
  using Size = std::variant<std::monostate, int64_t, std::string>;

  std::string name;
  int32_t element_type = 0;
  bool has_shape = false;
  std::vector<Size> shape;
  bool has_default = false;
  /// Of an output that is text: the list into which its numbers point.
  std::vector<std::string> labels;
  /// Of an output that is a map for each row: the key of each column.
  std::variant<std::monostate, Ints, std::vector<std::string>> keys;
};

/// What a file says about itself. It lists every input, needed or not.
struct Signature {
  std::vector<Declared> inputs, outputs;
  std::string producer, domain, description, graph_name, graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> metadata;
};

/// Of an ONNX file, or of the one in a plan. Any other file has no inputs or outputs here. No weights are read.
Signature signature_of(const FileBytes& file);

}  // namespace cntk::onnx
