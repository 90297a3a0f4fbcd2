#pragma once

#include "api/session.h"
#include "functions/goal_module.h"

namespace cntk::functions {

/// A goal's model, and where its data goes. It refers to no graph, so scorers with the same structure and weights share
/// one: clones, and functions that are built afresh for each call.
class CompiledGoal {
 public:
  /// The session takes a variable as an input, and gives any next value as an output.
  struct Bound {
    int node;
    std::shared_ptr<DeviceVariable> storage;
    Arrangement arrangement;
    size_t port;
    std::optional<size_t> next_port;
    bool is_statistic = false;  ///< of a batch normalisation; otherwise Assign changes it
  };

  /// What one caller runs the model with.
  struct Runner {
    /// What the session reads for a variable.
    struct Fed {
      uint64_t version = 0;
      bool is_storage = false;
      Tensor earlier;  ///< if it is not
    };

    explicit Runner(const CompiledGoal& compiled);

    std::unique_ptr<Stream> transfers;
    std::unique_ptr<VariableBinding> binding;  ///< null without variables
    std::vector<Fed> fed;
    Session session;
  };

  /// `form` is whatever else the model depends on. Without `live`, weights are folded in unless a trainer has them on
  /// the device. The graph is left as by lower(). Adds to `compilations` if there was none to share.
  static std::shared_ptr<CompiledGoal> of(const Goal& goal, LinkedGraph& graph, const VariableList& arguments,
                                          Ints form, std::optional<bool> live, bool streams, int64_t& compilations);

  std::unique_ptr<Runner> take_runner();
  /// It is kept for the next caller, if the model has had several.
  void give_back(std::unique_ptr<Runner> runner);

  std::shared_ptr<const Model> model;
  std::vector<size_t> data_ports;  ///< for each argument, and each gradient of a root
  std::optional<size_t> call_port;
  std::vector<Bound> variables;

 private:
  struct Key {
    bool operator==(const Key&) const = default;

    std::string device;
    Ints form;
    LinkedGraph::Fingerprint graph;
  };

  static std::shared_ptr<CompiledGoal> find_or_add(Key key, Variable* keeper);
  void compile(const Goal& goal, LinkedGraph& graph, const VariableList& arguments, bool live, bool streams,
               std::unique_ptr<Device> device);
  void add_ports(const Module::Variable& variable, Module& module, const LinkedGraph& graph);

  Key key_;
  std::mutex mutex_;
  int64_t callers_ = 0;
  std::unique_ptr<Runner> spare_;
};

}  // namespace cntk::functions
