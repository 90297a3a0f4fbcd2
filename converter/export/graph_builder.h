#pragma once

#include <map>
#include <set>

#include "converter/onnx_file.h"

namespace cntk::converter {

/// Adds ONNX nodes to a model, under names that are unique in all its graphs.
class GraphBuilder {
 public:
  using Names = std::vector<std::string>;

  explicit GraphBuilder(int64_t opset_version)
      : opset(opset_version), model(new_model(opset)), graph(model.mutable_graph()) {}
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder() = default;

  /// `wanted`, or that with a number if it is taken.
  std::string unique_name(const std::string& wanted);

  onnx::NodeData& add_node(std::string_view operation, const Names& inputs, const Attributes& attributes,
                           size_t outputs);
  /// Returns the name of the one result.
  std::string add(std::string_view operation, const Names& inputs, const Attributes& attributes = {});
  std::string cast(const std::string& name, DType dtype);

  // Constants belong to the outermost graph, where every body sees them.
  std::string constant(const Tensor& tensor);
  std::string integers(const Ints& values);

  /// The model, without what no output needs: most casts of comparisons, and weights that were also stored in another
  /// type.
  onnx::Model finish();

  int64_t opset;
  onnx::Model model;
  onnx::GraphData* graph;  ///< the one being written
  std::string label;       ///< what new names begin with

 private:
  std::map<std::string, int> names_;  // with the last number that each has had
  std::map<Ints, std::string> integers_;
  std::map<std::string, std::string> flags_;  // the boolean that a cast was made from
};

}  // namespace cntk::converter
