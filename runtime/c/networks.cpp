// The C functions for networks.
#include <map>

#include "api/load.h"
#include "api/outline.h"
#include "c/handles.h"
#include "formats/producer.h"

struct cntk_network {  // NOLINT(readability-identifier-naming): the C header's name
  cntk_network(std::string file_name, cntk::ModelSource read)
      : name(std::move(file_name)), source(std::move(read)), outline(source) {
    for (const cntk::Outline::Node& node : outline.nodes)
      nodes.push_back({node.name.c_str(), node.uid.c_str(), node.operation.c_str(), node.inputs.data(),
                       node.inputs.size(), node.in_block ? 1 : 0});
  }

  const cntk_port* describe(size_t node) const {
    if (node >= nodes.size()) cntk::fail("there is no node {}; the network has {}", node, nodes.size());
    const std::scoped_lock lock(mutex_);
    auto found = ports_.find(node);
    if (found == ports_.end()) {
      const cntk::ModelGraph part = cntk::lower(source, {{nodes[node].uid}});
      const bool is_input = outline.nodes[node].operation == "Input" && !part.inputs.empty();
      found = ports_.emplace(node, is_input ? part.inputs[0] : part.outputs.at(0)).first;
    }
    return found->second.get();
  }

  std::shared_ptr<const cntk::Model> model(std::unique_ptr<cntk::Device> device,
                                           const cntk::LoadOptions& options) const {
    if (!options.plugins.empty()) cntk::fail("a network's plug-ins are named when it is loaded");
    const std::scoped_lock lock(mutex_);
    std::erase_if(models_, [](const auto& entry) { return entry.second.expired(); });
    for (const auto& [made_with, kept] : models_) {
      auto known = kept.lock();
      if (known && made_with == options && known->device().name() == device->name()) return known;
    }
    auto made = cntk::compile_model(source, std::move(device), options);
    models_.emplace_back(options, made);
    return made;
  }

  const std::string name;
  const cntk::ModelSource source;
  const cntk::Outline outline;
  const std::string producer = cntk::producer_of(source);
  const std::map<std::string, std::string> headings = cntk::headings_of(source);
  std::vector<cntk_node> nodes;

 private:
  mutable std::mutex mutex_;  // also for the source, which maps its side files as they are needed
  mutable std::map<size_t, cntk::PublicPort> ports_;
  mutable std::vector<std::pair<cntk::LoadOptions, std::weak_ptr<const cntk::Model>>> models_;
};

using cntk::guarded;
using cntk::required;

namespace {

cntk_network* read_network(const std::string& name, std::string_view bytes, const cntk::SideFiles& side_files,
                           const cntk_network_options& options) {
  const std::vector<std::string> plugins = cntk::texts_of(options.plugins, options.plugin_count, "plugins");
  return cntk::with_context(
      name, [&] { return new cntk_network(name, cntk::with_plugins(cntk::read_source(bytes, side_files), plugins)); });
}

size_t node_at(const std::vector<size_t>& list, size_t index) {
  return index < list.size() ? list[index] : CNTK_NO_NODE;
}

}  // namespace

cntk_status cntk_network_load(const char* path, const cntk_network_options* options, cntk_network** network) {
  return guarded([&] {
    required(network, "network") = nullptr;
    const cntk::MappedFile file(&required(path, "path"));
    *network = read_network(path, file.bytes(), cntk::side_files_of(path), cntk::complete(options));
  });
}

cntk_status cntk_network_load_memory(const void* bytes, size_t size, const cntk_network_options* options,
                                     cntk_network** network) {
  return guarded([&] {
    required(network, "network") = nullptr;
    *network = read_network("the model", {&required(static_cast<const char*>(bytes), "bytes"), size}, {},
                            cntk::complete(options));
  });
}

void cntk_network_free(cntk_network* network) { cntk::free_handle(network); }

const char* cntk_network_producer(const cntk_network* network) {
  return network == nullptr ? "" : network->producer.c_str();
}

const char* cntk_network_headings(const cntk_network* network, const char* input) {
  if (network == nullptr) return "";
  for (const auto& [name, headings] : network->headings) {
    if (input != nullptr && name == input) return headings.c_str();
  }
  return "";
}

const cntk_node* cntk_network_node(const cntk_network* network, size_t node) {
  return network != nullptr && node < network->nodes.size() ? &network->nodes[node] : nullptr;
}

cntk_status cntk_network_find_node(const cntk_network* network, const char* name, size_t* node) {
  return guarded([&] {
    const cntk_network& own = required(network, "network");
    required(node, "node") = own.outline.find(own.source, &required(name, "name"));
  });
}

cntk_status cntk_network_describe_node(const cntk_network* network, size_t node, const cntk_port** port) {
  return guarded([&] {
    const cntk_network& own = required(network, "network");
    required(port, "port") = cntk::with_context(own.name, [&] { return own.describe(node); });
  });
}

size_t cntk_network_root(const cntk_network* network, size_t index) {
  return network == nullptr ? CNTK_NO_NODE : node_at(network->outline.roots, index);
}

size_t cntk_network_output(const cntk_network* network, size_t index) {
  return network == nullptr ? CNTK_NO_NODE : node_at(network->outline.outputs, index);
}

cntk_status cntk_model_create(const cntk_network* network, const cntk_model_options* options, cntk_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    const cntk_network& own = required(network, "network");
    *model = cntk::new_model(own.name, options, std::bind_front(&cntk_network::model, &own));
  });
}
