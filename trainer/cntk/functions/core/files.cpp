#include "functions/files.h"

#include <algorithm>
#include <cstring>

#include "api/outline.h"
#include "base/error.h"
#include "builder/load.h"
#include "converter/convert.h"
#include "converter/v2_writer.h"
#include "converter/wrap_onnx.h"
#include "formats/cntk/translate_onnx.h"
#include "functions/counterparts.h"

namespace cntk::functions {
namespace {

Loaded function_of(ModelSource source, const UserFactory& factory) {
  if (!source.network) return {to_function(converter::wrap_onnx(source)), true};
  source.network->roots = listed_roots(*source.network);
  return {to_function(with_program_plugins(std::move(*source.network)), factory), false};
}

/// Empty, with a note of the reason, if the network is better kept as a native file.
std::optional<std::string> whole_v2(const Network& network, std::vector<std::string>& notes) {
  if (std::ranges::any_of(network.nodes, is_onnx, &NetworkNode::operation)) return std::nullopt;
  try {
    std::string bytes = converter::to_v2(network, notes);
    if (notes.empty()) return bytes;
    notes = {"a CNTK V2 file can't hold learning rate multipliers"};
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::unsupported) throw;
    notes = {error.what()};
  }
  notes[0].insert(0, "the model is saved in the native format, which CNTK can't read, because ");
  return std::nullopt;
}

converter::Artifact artifact_of(const FunctionPtr& root, FileFormat format, const std::string& data_name) {
  Flattened graph(root->outputs(), format == FileFormat::onnx ? Flattened::Use::scoring : Flattened::Use::file);
  for (size_t i = 0; i < graph.variables.size(); ++i) {
    const Function* owner = graph.variables[i]->owner;
    if (owner == nullptr || !owner->user) continue;
    const Attributes saved = owner->user->saved();
    for (const auto& [key, value] : saved.entries()) graph.network.nodes[i].attributes.set(key, value);
  }
  std::vector<std::string> notes;
  std::optional<std::string> v2;
  if (format == FileFormat::cntk) v2 = converter::to_v2(graph.network, notes);
  if (format == FileFormat::cntk_if_possible) v2 = whole_v2(graph.network, notes);
  if (v2) return {.model = std::move(*v2), .notes = notes};
  graph.network.upgrades = notes;  // A conversion passes them on.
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
  converter::Artifact artifact = artifact_of(root, FileFormat::cntk_if_possible, "data");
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
  for (const auto& [own, saved] : counterparts(root, source))
    restore_value(*own, saved->value().reshaped(own->type.shape.value_or(Ints{})));
}

void restore_value(Variable& leaf, const Tensor& value) {
  const Tensor current = leaf.value();
  if (current.dtype() != value.dtype() || std::memcmp(current.data(), value.data(), value.bytes()) != 0)
    leaf.set_value(value);
}

}  // namespace cntk::functions
