#include "functions/files.h"

#include <algorithm>
#include <cstring>

#include "api/outline.h"
#include "base/error.h"
#include "builder/load.h"
#include "converter/convert.h"
#include "converter/wrap_onnx.h"

namespace cntk::functions {
namespace {

Loaded function_of(ModelSource source, const UserFactory& factory) {
  if (!source.network) return {to_function(converter::wrap_onnx(source)), true};
  source.network->roots = listed_roots(*source.network);
  return {to_function(with_program_plugins(std::move(*source.network)), factory), false};
}

/// In an order that saving and loading keep.
VariableList leaves_of_kind(const Flattened& graph, Variable::Kind kind) {
  VariableList leaves = graph.variables;
  std::erase_if(leaves, [&](const VariablePtr& leaf) { return leaf->kind != kind; });
  return leaves;
}

converter::Artifact artifact_of(const FunctionPtr& root, FileFormat format, const std::string& data_name) {
  Flattened graph(root->outputs(), format == FileFormat::native ? Flattened::Use::file : Flattened::Use::scoring);
  for (size_t i = 0; i < graph.variables.size(); ++i) {
    const Function* owner = graph.variables[i]->owner;
    if (owner == nullptr || !owner->user) continue;
    const Attributes saved = owner->user->saved();
    for (const auto& [key, value] : saved.entries()) graph.network.nodes[i].attributes.set(key, value);
  }
  converter::Settings settings;
  if (format == FileFormat::onnx) {
    settings.format = converter::Settings::Format::onnx;
    graph.network.tags["output"] = graph.network.roots;
  }
  return converter::convert({.network = std::move(graph.network)}, settings, data_name);
}

}  // namespace

std::vector<std::string> save(const FunctionPtr& root, const std::string& path, FileFormat format) {
  if (converter::has_onnx_name(path)) format = FileFormat::onnx;
  const converter::Artifact artifact = artifact_of(root, format, converter::unused_data_name(path));
  artifact.write(path);
  return artifact.notes;
}

std::string save_bytes(const FunctionPtr& root) {
  converter::Artifact artifact = artifact_of(root, FileFormat::native, "data");
  if (!artifact.data.empty()) refuse("a model this large can only be saved to a file");
  return std::move(artifact.model);
}

Loaded load(const std::string& path, const UserFactory& factory) {
  const MappedFile file(path);
  return with_context(
      path, [&] { return function_of(read_source({file.bytes(), file.owner()}, side_files_of(path)), factory); });
}

Loaded load_bytes(std::string_view bytes, const UserFactory& factory) {
  return function_of(read_source(bytes), factory);
}

void restore(const FunctionPtr& root, const FunctionPtr& source) {
  const Flattened own_graph(root->outputs(), Flattened::Use::file);
  const Flattened saved_graph(source->outputs(), Flattened::Use::file);
  Substitutions pairs;
  for (const Variable::Kind kind : {Variable::Kind::parameter, Variable::Kind::constant}) {
    const VariableList own = leaves_of_kind(own_graph, kind);
    const VariableList saved = leaves_of_kind(saved_graph, kind);
    if (own.size() != saved.size()) {
      fail("the saved model has {} {}, but this one has {}", saved.size(),
           kind == Variable::Kind::parameter ? "parameters" : "constants", own.size());
    }
    for (size_t i = 0; i < own.size(); ++i) pairs.emplace_back(own[i], saved[i]);
  }
  for (const auto& [own, saved] : pairs) {
    if (own->type.shape == saved->type.shape) continue;
    fail("{} has the shape {}, but its counterpart {} in the saved model has {}", own->shown(),
         to_string(own->value().extents()), saved->shown(), to_string(saved->value().extents()));
  }
  for (const auto& [own, saved] : pairs) restore_value(*own, saved->value());
}

void restore_value(Variable& leaf, const Tensor& value) {
  const Tensor current = leaf.value();
  if (current.dtype() != value.dtype() || std::memcmp(current.data(), value.data(), value.bytes()) != 0)
    leaf.set_value(value);
}

}  // namespace cntk::functions
