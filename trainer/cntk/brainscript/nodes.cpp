#include "brainscript/nodes.h"

#include "base/text.h"
#include "builder/v1_nodes.h"

namespace cntk::bs {
namespace {

class ScopeSettings : public NodeSettings {
 public:
  ScopeSettings(Interpreter& interpreter, const Scope& scope) : interpreter_(interpreter), scope_(scope) {}

  bool has(std::string_view name) const override { return scope_.find(name) != nullptr; }
  bool is_text(std::string_view name) const override { return get(name).is<std::string>(); }
  double number(std::string_view name) const override { return interpreter_.number(get(name)); }
  int64_t integer(std::string_view name) const override { return interpreter_.integer(get(name)); }
  bool flag(std::string_view name) const override { return interpreter_.flag(get(name)); }
  std::string text(std::string_view name) const override { return interpreter_.text(get(name)); }

  Ints integers(std::string_view name) const override {
    Ints values;
    for (const Object& element : interpreter_.flattened(get(name))) values.push_back(interpreter_.integer(element));
    return values;
  }

  Ints flags(std::string_view name) const override {
    Ints values;
    for (const Object& element : interpreter_.flattened(get(name)))
      values.push_back(interpreter_.flag(element) ? 1 : 0);
    return values;
  }

  Attributes record(std::string_view name) const override {
    Attributes attributes;
    for (const auto& [key, thunk] : interpreter_.record(get(name)).members) {
      const Object& value = interpreter_.force(thunk, key);
      attributes.set(key, value.is<bool>()     ? Attribute(static_cast<int64_t>(interpreter_.flag(value)))
                          : value.is<double>() ? Attribute(interpreter_.number(value))
                                               : Attribute(interpreter_.text(value)));
    }
    return attributes;
  }

  std::string file(std::string_view name) const override {
    const std::string found = locate_file(interpreter_, text(name));
    if (found.empty()) fail("there is no file {}", quote(text(name)));
    return found;
  }

 private:
  const Object& get(std::string_view name) const {
    if (!has(name)) fail("the node needs the setting {}", quote(name));
    return interpreter_.force(scope_.find(name), name);
  }

  Interpreter& interpreter_;
  const Scope& scope_;
};

std::vector<int> as_nodes(Interpreter& interpreter, const std::vector<Object>& operands, const Path* path) {
  std::vector<int> nodes;
  for (const Object& operand : operands) nodes.push_back(as_node(interpreter, operand, path));
  return nodes;
}

}  // namespace

int as_node(Interpreter& interpreter, const Object& operand, const Path* path) {
  if (operand.is<double>())
    return interpreter.builder.add_constant(interpreter.origin(path), interpreter.number(operand));
  if (operand.is<bool>()) return as_node(interpreter, {interpreter.flag(operand) ? 1.0 : 0.0}, path);
  return interpreter.node(operand);
}

Object add_node(Interpreter& interpreter, const std::string& type, Thunk* operands, const Scope& settings,
                const Path* path) {
  const auto inputs = [&interpreter, operands, path, blame = interpreter.blame()] {
    return interpreter.on_behalf_of(
        blame, [&] { return as_nodes(interpreter, interpreter.flattened(interpreter.force(operands)), path); });
  };
  const Object node{NodeId{
      add_v1_node(interpreter.builder, interpreter.origin(path), type, ScopeSettings(interpreter, settings), inputs)}};
  if (Thunk* tags = settings.find("tag")) add_tags(interpreter, node, interpreter.force(tags, "tag"));
  return node;
}

Object add_operation(Interpreter& interpreter, std::string_view operation, const std::vector<Object>& operands,
                     const Path* path) {
  return {NodeId{interpreter.builder.add_operation(interpreter.origin(path), std::string(operation),
                                                   as_nodes(interpreter, operands, path))}};
}

void add_tags(Interpreter& interpreter, const Object& node, const Object& tags) {
  for (const Object& tag : interpreter.flattened(tags)) {
    if (!interpreter.text(tag).empty()) interpreter.builder.tag(interpreter.node(node), interpreter.text(tag));
  }
}

Object member_of_node(Interpreter& interpreter, int node, const std::string& name) {
  NetworkBuilder& builder = interpreter.builder;
  const std::string type = v1_type(builder.node(node));
  if (name == "name") return {builder.node(node).shown_name()};
  if (name == "operation") return {type};
  if (name == "dim") return {static_cast<double>(element_count(builder.shape_of(node)))};
  Array array;
  if (name == "dims") {
    for (const int64_t size : builder.shape_of(node))
      array.elements.push_back(interpreter.ready({static_cast<double>(size)}));
  } else if (name == "inputs" || name == type + "Args") {
    builder.connect(node);
    for (const int input : v1_operands(builder.node(node)))
      array.elements.push_back(interpreter.ready({NodeId{input}}));
  } else {
    fail(
        "the node {} has no member {}, only name, operation, dim, dims and inputs. In a network, write a node's "
        "name with _ for each dot",
        quote(builder.node(node).shown_name()), quote(name));
  }
  return interpreter.make(std::move(array));
}

std::string locate_file(const Interpreter& interpreter, const std::string& path) {
  std::vector<std::string> folders{"."};
  if (interpreter.blame() != nullptr) folders.push_back(folder_of(interpreter.blame()->place));
  folders.insert(folders.end(), interpreter.folders.begin(), interpreter.folders.end());
  return find_file(portable_path(path), folders);
}

}  // namespace cntk::bs
