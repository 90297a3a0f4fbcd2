#pragma once

#include <map>
#include <set>

#include "converter/onnx_file.h"

namespace cntk::converter {

using Names = std::vector<std::string>;
using NameSet = std::set<std::string, std::less<>>;

/// The graph, and then all bodies inside it.
void for_each_graph(const onnx::GraphData& graph, const std::function<void(const onnx::GraphData&)>& visit);
/// What a node reads, in its bodies too.
Names reads_of(const onnx::NodeData& node);
/// Null if the node has no such attribute.
const onnx::AttributeData* attribute_of(const onnx::NodeData& node, std::string_view name);
int64_t integer_of(const onnx::NodeData& node, std::string_view name, int64_t absent);

/// Who reads the values of a graph.
struct Readers {
  explicit Readers(const onnx::GraphData& graph);
  /// Null unless the value is no output, and is read just once, by a node that comes after its own.
  const onnx::NodeData* only_reader_of(const std::string& name) const;

  NameSet outputs;

 private:
  std::map<std::string, const onnx::NodeData*> only_;  // null for any other value that is read
};

/// The constants that a graph can read: its own, and those of the graphs around it.
class Constants {
 public:
  explicit Constants(const onnx::GraphData& graph, const Constants* outer = nullptr);
  /// Null unless the name is that of a float32 constant.
  const onnx::TensorData* find(const std::string& name) const;
  bool is_outermost() const { return outer_ == nullptr; }

 private:
  std::map<std::string, const onnx::TensorData*> own_;  // null for any other value
  const Constants* outer_;
};

/// Makes a changed copy of an ONNX model, node by node. Every name that it is not told to change stays.
class GraphEditor {
 public:
  /// Adds what takes the place of a node. It gets the node with its bodies edited.
  using Edit = std::function<void(onnx::NodeData node, const Constants& constants)>;

  /// The model has no external data, and outlives the editor.
  explicit GraphEditor(const onnx::Model& source);
  /// Constants that the edits have left unread are dropped.
  onnx::Model run(const Edit& edit);

  std::string unique_name(std::string name);
  /// Every graph can read it.
  std::string add_constant(const std::string& wanted, const Tensor& tensor);
  onnx::NodeData& add(onnx::NodeData node) { return *graph_->add_nodes() = std::move(node); }
  onnx::NodeData& add(std::string_view operation, const Names& inputs, const Names& outputs);
  /// Gives the name of its result, which is made from `wanted`.
  std::string compute(std::string_view operation, const Names& inputs, const std::string& wanted);
  void add_cast(const std::string& from, DType type, const std::string& to);

  /// What `make` gave for this key in the graph that is being edited. It is called the first time.
  Names once(const std::string& key, const std::function<Names()>& make);

 private:
  void edit_graph(const onnx::GraphData& source, onnx::GraphData& target, const Constants* outer, const Edit& edit);

  const onnx::Model& source_;
  onnx::Model result_;
  onnx::GraphData* graph_ = nullptr;
  NameSet names_;
  std::map<std::string, Names> made_;
};

}  // namespace cntk::converter
