#include "sgd/models.h"

#include <algorithm>
#include <climits>

#include "base/file_system.h"
#include "base/text.h"
#include "brainscript/build.h"
#include "builder/load.h"
#include "converter/convert.h"
#include "converter/native_writer.h"
#include "formats/cntk/lowering.h"
#include "sgd/run_files.h"

namespace cntk::sgd {
namespace {

/// As CNTK wrote it: column-major, with * for the dynamic axes.
std::string shape_text(const Port& port) {
  std::vector<std::string> sizes;
  for (const Dim& dim : axes_of(port.type.shape, port.layout == Layout::tensor ? 0 : 1))
    sizes.insert(sizes.begin(), dim.to_string());
  if (sizes.empty()) sizes.emplace_back("1");
  if (port.layout != Layout::tensor) sizes.emplace_back("*");
  return "[" + join(sizes, " x ") + "]";
}

}  // namespace

converter::Artifact serialized(const Network& network, const std::string& path) {
  onnx::Model model = converter::to_native(network);
  model.set_producer("cntk-train");
  converter::Artifact artifact{converter::unused_data_name(path)};
  converter::store(model, artifact, INT_MAX);
  return artifact;
}

Network as_saved(const Network& network) {
  const converter::Artifact artifact = serialized(network, "model");
  return with_program_plugins(read_source(artifact.model, artifact.bytes().side_files).network.value_or(Network()));
}

Network load_network(const std::string& path) { return as_saved(read_network(path)); }

std::vector<std::string> save_network(const Network& network, const std::string& path) {
  constexpr auto kStandard = converter::Settings::Format::onnx;
  const converter::Artifact artifact =
      converter::has_onnx_name(path)
          ? converter::convert({.network = network}, {.format = kStandard}, converter::unused_data_name(path))
          : serialized(network, path);
  artifact.write(path);
  return artifact.notes;
}

std::string model_path(const Config& section) {
  const Setting path = section.at("modelPath");
  if (path.text().empty()) path.reject("expected the path of a file");
  return path.path();
}

ConfiguredBuilder::ConfiguredBuilder(const Config& command, DType precision)
    : command_(command), type_(computed_as(precision)), seed_(command.integer("randomSeedOffset", 0)) {
  read_builder_keys(command);
}

bool ConfiguredBuilder::exists() const { return has_network_builder(command_); }

Network ConfiguredBuilder::build_quietly() const {
  return build_network(command_, {type_, static_cast<uint64_t>(seed_)}).network;
}

bool ConfiguredBuilder::is_inherited() const {
  return std::ranges::none_of(command_.keys(),
                              [](const std::string& key) { return lower_case(key).ends_with("networkbuilder"); });
}

Network ConfiguredBuilder::build(Log& log, std::vector<std::string>* untrained) const {
  BuiltNetwork built = build_network(command_, {type_, static_cast<uint64_t>(seed_)});
  for (const std::string& message : built.messages) log.line(message);
  if (untrained != nullptr) *untrained = std::move(built.untrained);
  return std::move(built.network);
}

std::optional<Network> ConfiguredBuilder::build_if_possible(Log& log) const {
  try {
    return build(log);
  } catch (const MissingModel& missing) {
    log_skipped(missing.path, log);
    return std::nullopt;
  }
}

ModelSource::ModelSource(const Config& command, DType precision)
    : builder_(command, precision), place_(command.place()) {
  if (command.find("modelPath") || !builder_.exists()) path_ = model_path(command);
}

Network ModelSource::get(Log& log) const {
  if (builder_.exists()) {
    std::vector<std::string> untrained;
    Network built = builder_.build(log, &untrained);
    if (untrained.empty()) return built;
    const std::string news =
        place_.describe(format("the network builder that this command sees leaves weights untrained ({} and {} more)",
                               quote(untrained[0]), untrained.size() - 1));
    if (path_.empty() || (!builder_.is_inherited() && !file_exists(path_))) {
      log.warn(news);
      return built;
    }
    if (!builder_.is_inherited()) fail("{}\nRemove the builder to use {}, or have it load that model", news, path_);
    log.line(format("The network builder around this command leaves weights untrained, so {} is used.", path_));
  }
  Network network = load_network(path_);
  if (RunFiles(path_).is_final_model_stale())
    log.warn(path_ + " is not the result of the latest training to that path, which has not finished");
  return network;
}

std::optional<Network> ModelSource::get_if_written(Log& log) const {
  try {
    return get(log);
  } catch (const MissingModel& missing) {
    log_skipped(missing.path, log);
    return std::nullopt;
  }
}

std::vector<int> nodes_named(const Network& network, const std::optional<Setting>& names) {
  std::vector<int> nodes;
  if (!names) return nodes;
  for (const std::string& name : names->texts()) {
    try {
      const int node = name.empty() ? -1 : find_node(network, name);
      if (node >= 0 && std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    } catch (const Error& error) {
      names->reject(error.what());
    }
  }
  return nodes;
}

ModelGraph graph_of(const Network& network, const std::vector<int>& nodes) {
  Request request;
  for (const int node : nodes) request.outputs.push_back(unique_name(network, node));
  return lower(network, request);
}

void log_skipped(const std::string& model, Log& log) { log.line("Skipped: " + model + " has yet to be written."); }

void log_parameters(const Network& network, const std::vector<int>& parameters, bool lists_each, Log& log) {
  int64_t count = 0;
  for (const int node : parameters) count += network.nodes[node].attributes.tensor("value").size();
  log.line(cntk::format("Training {} parameters in {} parameter tensors{}", count, parameters.size(),
                        lists_each ? ":" : "."));
  for (const int index : lists_each ? parameters : std::vector<int>{}) {
    const NetworkNode& node = network.nodes[index];
    const Port port{.type = {.shape = to_shape(node.attributes.tensor("value").extents())}};
    log.line(cntk::format("  parameter  {} : {}", node.shown_name(), shape_text(port)));
  }
}

void log_summary(const Network& network, const std::vector<int>& nodes, Log& log) {
  const ModelGraph model = graph_of(network, nodes);
  log.line(cntk::format("Model has {} nodes.", network.nodes.size()));
  for (const Port& port : model.inputs)
    log.line(cntk::format("  input      {} : {}{}", port.name, shape_text(port), port.sparse ? ", sparse" : ""));
  for (const Port& port : model.outputs) log.line(cntk::format("  result     {} : {}", port.name, shape_text(port)));
}

}  // namespace cntk::sgd
