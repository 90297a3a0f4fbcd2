#include "formats/cntk_v1/reader.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk_v1/payloads.h"
#include "formats/cntk_v1/upgrades.h"

namespace cntk::v1 {
namespace {

constexpr int64_t kNewestVersion = 31;

/// The V2 library saves a node's uid and name as one string.
void set_names(NetworkNode& node, std::string_view stored) {
  constexpr std::string_view kUid = "__v2libuid__";
  constexpr std::string_view kName = "__v2libname__";
  const size_t split = stored.find(kName);
  const bool has_both = stored.starts_with(kUid) && split != std::string_view::npos;
  node.uid = has_both ? stored.substr(kUid.size(), split - kUid.size()) : stored;
  node.name = has_both ? stored.substr(split + kName.size()) : stored;
}

/// A cast has two types; the first is its result's.
DType type_named(std::string_view name, const Cursor& file) {
  if (name.starts_with("float")) return DType::f32;
  if (name.starts_with("double")) return DType::f64;
  if (!name.starts_with("half")) file.fail_damaged("a precision");
  return DType::f16;
}

class Reader {
 public:
  Reader(const Cursor& file, const Dialect& dialect) : file_(file), dialect_(dialect) {}

  Network read() {
    read_nodes();
    read_edges();
    read_tags();
    upgrade(network_, dialect_.version);
    for (size_t i = 0, count = network_.nodes.size(); i < count; ++i) arrange_operands(i);
    find_roots();
    return std::move(network_);
  }

 private:
  void read_nodes() {
    const int64_t count = file_.count();
    file_.expect("BNodeList");
    for (int i = 0; i < count; ++i) {
      Dialect dialect = dialect_;
      if (dialect.version >= 7) dialect.type = type_named(file_.text(), file_);
      NetworkNode& node = network_.nodes.emplace_back(file_.text());
      const std::string stored_name = file_.text();
      set_names(node, stored_name);
      if (!indices_.emplace(stored_name, i).second)
        fail("the file is damaged: two nodes are called {}", quote(stored_name));
      read_payload(file_, dialect, node);
      if (node.operation == "Parameter" && node.attributes.tensor("value").dtype() != computed_as(dialect.type)) {
        file_.fail_damaged(format("{} weights", name_of(dialect.type)));
      }
    }
    file_.expect("ENodeList");
  }

  int read_reference() {
    const auto found = indices_.find(file_.text());
    if (found == indices_.end()) file_.fail_damaged("the name of a node");
    return found->second;
  }

  std::vector<int> read_references() {
    std::vector<int> nodes;
    for (int64_t left = file_.count(); left > 0; --left) nodes.push_back(read_reference());
    return nodes;
  }

  void read_edges() {
    file_.expect("BRelation");
    for (size_t i = 0; i < network_.nodes.size(); ++i) {
      NetworkNode& node = network_.nodes[read_reference()];
      node.inputs = read_references();
    }
    file_.expect("ERelation");
  }

  void read_tags() {
    const std::vector<std::pair<std::string, std::string>> groups{
        {"FeatureNodes", "feature"},      {"LabelNodes", "label"},
        {"CriterionNodes", "criterion"},  {"CriteriaNodes", "criterion"},
        {"NodesReqMultiSeqHandling", ""}, {"EvalNodes", "evaluation"},
        {"OutputNodes", "output"},        {"PairNodes", ""}};
    file_.expect("BRootNodes");
    for (const auto& [group, tag] : groups) {
      if (file_.accept("B" + group)) network_.tags[tag] = read_references();
      file_.accept("E" + group);
    }
    network_.tags.erase("");
    file_.expect("ERootNodes");
    file_.expect("ECN");
  }

  /// Gives a node the operands that the V2 library would.
  void arrange_operands(size_t index) {
    NetworkNode& node = network_.nodes[index];
    const std::string& operation = node.operation;
    std::vector<int>& inputs = node.inputs;
    reorder_operands(operation, inputs);
    if (node.attributes.flag("statistic")) shape_statistic(node);
    if (operation == "Input" || operation == "Parameter") inputs.clear();
    if (is_criterion(operation)) node.judged = inputs;
    if (node.attributes.has("initial") && inputs.size() == 1) {
      const int initial = network_.add_constant(node.uid + ".initial", node.attributes.dtype("dtype"), {},
                                                node.attributes.real("initial"));
      network_.nodes[index].inputs.push_back(initial);
    }
  }

  /// A statistic is saved as a column, but has the shape of its input's samples.
  void shape_statistic(NetworkNode& node) {
    const Tensor value = node.attributes.tensor("value");
    Ints shape = node.inputs.empty() ? Ints{} : network_.nodes[node.inputs[0]].attributes.ints_or("shape", {});
    std::ranges::reverse(shape);
    node.attributes.set("value", value.reshaped(element_count(shape) == value.size() ? shape : Ints{value.size()}));
  }

  void find_roots() {
    std::vector<bool> is_read(network_.nodes.size());
    for (const NetworkNode& node : network_.nodes) {
      for (const int input : node.inputs) is_read[input] = true;
    }
    for (int i = 0; i < std::ssize(is_read); ++i) {
      if (!is_read[i] && !network_.nodes[i].inputs.empty()) network_.roots.push_back(i);
    }
  }

  Cursor file_;
  Dialect dialect_;
  Network network_;
  std::unordered_map<std::string, int> indices_;
};

}  // namespace

void reorder_operands(std::string_view operation, std::vector<int>& inputs) {
  const std::set<std::string_view> swapped{
      "ClassificationError", "CrossEntropyWithSoftmax", "GatherPacked", "LambdaRank", "Logistic", "NDCG",
      "OptimizedRNNStack"};
  if (inputs.size() >= 2 && swapped.contains(operation)) std::swap(inputs[0], inputs[1]);
  if (operation == "ScatterPacked") std::ranges::reverse(inputs);
  if (operation == "Clip" && inputs.size() == 3) std::ranges::rotate(inputs, inputs.begin() + 2);
}

bool recognises(std::string_view bytes) {
  return Cursor(bytes).accept("BCN") || Cursor(bytes).accept("BVersion") || Cursor(bytes).accept("BCKP");
}

int64_t version_of(std::string_view bytes) {
  Cursor file(bytes);
  return file.accept("BCN") && file.accept("BVersion") ? file.size() : 1;
}

Network read(std::string_view bytes) {
  Cursor file(bytes);
  if (!file.accept("BCN")) fail("this is a trainer's state; the model is the file of the same name without '.ckp'");
  const int64_t version = version_of(bytes);
  if (file.accept("BVersion")) {
    file.size();
    file.expect("EVersion");
  }
  if (version < 1 || version > kNewestVersion)
    refuse("the file has version {}, but CNTK wrote 1 to {}", version, kNewestVersion);

  try {
    return Reader(file, {version, DType::f32, sizeof(int64_t)}).read();
  } catch (const Error& first) {
    if (version >= 7 && version != 16) throw;
    try {
      return Reader(file, {version, DType::f64, sizeof(int32_t)}).read();
    } catch (const Error&) {
      throw first;
    }
  }
}

}  // namespace cntk::v1
