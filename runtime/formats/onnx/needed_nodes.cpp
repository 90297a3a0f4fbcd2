#include "formats/onnx/needed_nodes.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {
namespace {

using Names = std::set<std::string, std::less<>>;

/// Its inputs, and what its bodies read from outside them.
Names names_read_by(const NodeData& node) {
  Names names(node.inputs().begin(), node.inputs().end());
  for (const AttributeData& attribute : node.attributes()) {
    const GraphData& body = attribute.graph();
    Names read;
    for (const NodeData& inner : body.nodes()) read.merge(names_read_by(inner));
    for (const Declaration& output : body.outputs()) read.emplace(output.name());
    for (const NodeData& inner : body.nodes()) {
      for (const std::string& made : inner.outputs()) {
        if (std::ranges::count(inner.inputs(), made) == 0) read.erase(made);
      }
    }
    for (const Declaration& input : body.inputs()) read.erase(input.name());
    for (const TensorData& tensor : body.initializers()) read.erase(tensor.name());
    names.merge(read);
  }
  names.erase("");
  return names;
}

/// Finds the node that makes a value. Some old files give one name to several values.
class Producers {
 public:
  explicit Producers(const google::protobuf::RepeatedPtrField<NodeData>& all) {
    for (int i = 0; i < all.size(); ++i) {
      for (const std::string& name : all[i].outputs()) positions_[name].push_back(i);
    }
  }

  /// The last before the reader, or else the first after it; -1 if there is none.
  int find(std::string_view name, int reader) const {
    const auto found = positions_.find(name);
    if (found == positions_.end()) return -1;
    const auto later = std::ranges::lower_bound(found->second, reader);
    return later != found->second.begin() ? later[-1] : *later != reader ? *later : -1;
  }

 private:
  std::map<std::string_view, std::vector<int>> positions_;
};

}  // namespace

NeededNodes::NeededNodes(const google::protobuf::RepeatedPtrField<NodeData>& all,
                         const std::vector<std::string>& outputs)
    : names(outputs.begin(), outputs.end()) {
  const Producers producers(all);
  std::map<int, std::vector<int>> sources;  // of each needed node
  std::vector<int> pending;
  for (const std::string& name : outputs) pending.push_back(producers.find(name, all.size()));
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    if (node < 0 || !sources.try_emplace(node).second) continue;
    for (const std::string& name : names_read_by(all[node])) {
      names.insert(name);
      if (const int source = producers.find(name, node); source >= 0)
        pending.push_back(sources[node].emplace_back(source));
    }
  }

  // Depth first, from each node in the file's order, so that a sorted file stays as it is.
  enum class Mark : uint8_t { none, waiting, placed };
  std::vector<Mark> marks(all.size());
  for (const auto& [first, unused] : sources) {
    for (pending.assign(marks[first] == Mark::none ? 1 : 0, first); !pending.empty();) {
      const int node = pending.back();
      marks[node] = Mark::waiting;
      std::vector<int>& left = sources[node];
      while (!left.empty() && marks[left.back()] == Mark::placed) left.pop_back();
      if (left.empty()) {
        marks[node] = Mark::placed;
        nodes.push_back(&all[node]);
        pending.pop_back();
      } else if (marks[left.back()] == Mark::waiting) {
        fail("the value {} is computed from itself", quote(all[node].outputs(0)));
      } else {
        pending.push_back(left.back());
      }
    }
  }
}

}  // namespace cntk::onnx
