#pragma once

#include "config/config.h"
#include "formats/cntk/network.h"
#include "graph/model_graph.h"
#include "sgd/log.h"

namespace cntk::converter {
struct Artifact;
}

namespace cntk::sgd {

/// The network as saving and loading it gives it back. Training starts from that, so that a resumed run computes
/// exactly as the first did.
Network as_saved(const Network& network);

/// A model of any format, as_saved().
Network load_network(const std::string& path);

/// In the native format, to be written at `path`.
converter::Artifact serialized(const Network& network, const std::string& path);
/// Native, unless its name asks for standard ONNX. Returns what the user should know, a sentence each.
std::vector<std::string> save_network(const Network& network, const std::string& path);

/// The section's modelPath.
std::string model_path(const Config& section);

/// Runs the command's network builder, and logs what it prints.
class ConfiguredBuilder {
 public:
  ConfiguredBuilder(const Config& command, DType precision);

  bool exists() const;
  /// Whether it is in a section around the command's.
  bool is_inherited() const;
  /// `untrained` gets the names of the weights that were drawn at random.
  Network build(Log& log, std::vector<std::string>* untrained = nullptr) const;
  Network build_quietly() const;
  /// For --check: empty if the script loads a model that is not there yet.
  std::optional<Network> build_if_possible(Log& log) const;

 private:
  Config command_;
  DType type_;
  int64_t seed_;
};

/// The trained network that a command uses: what its builder makes, if it has one, and otherwise modelPath. Untrained
/// weights never stand in for a model at modelPath.
class ModelSource {
 public:
  ModelSource(const Config& command, DType precision);

  Network get(Log& log) const;
  /// For --check: empty if the model is not there yet.
  std::optional<Network> get_if_written(Log& log) const;

 private:
  ConfiguredBuilder builder_;
  SourcePlace place_;
  std::string path_;
};

/// The nodes that a key such as evalNodeNames lists; none if it is absent.
std::vector<int> nodes_named(const Network& network, const std::optional<Setting>& names);

/// The part of the network that computes `nodes`, as it is for scoring.
ModelGraph graph_of(const Network& network, const std::vector<int>& nodes);

void log_skipped(const std::string& model, Log& log);
/// Their total size, and with `lists_each` a line for each.
void log_parameters(const Network& network, const std::vector<int>& parameters, bool lists_each, Log& log);
/// For --check: fails unless the nodes can be computed, and logs the network's size, its inputs and those nodes.
void log_summary(const Network& network, const std::vector<int>& nodes, Log& log);

}  // namespace cntk::sgd
