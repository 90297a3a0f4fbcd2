#pragma once

#include <array>
#include <functional>
#include <set>

#include "builder/initializer.h"
#include "config/source.h"
#include "formats/cntk/network.h"

namespace cntk {

constexpr std::array kTags{"feature", "label", "criterion", "evaluation", "output"};

/// What a node is to be called, and the line that asked for it.
struct Origin {
  std::string name;
  SourcePlace place;
};

/// Makes networks from a pool of nodes, which are numbered as they are added. Shapes are column-major, as in CNTK.
/// Names need not be unique, nor shapes complete, until finish().
class NetworkBuilder {
 public:
  /// `dtype`, f32 or f64, is that of every input and parameter.
  NetworkBuilder(DType dtype, uint64_t seed) : dtype_(dtype), seed_(seed) {}

  /// The name of a new sequence axis, as near to `wanted` as can be. That of the default axis is empty.
  std::string add_axis(std::string wanted);
  int add_input(const Origin& origin, const Ints& shape, const std::string& axis, bool sparse);
  /// Sizes of 0 are inferred. `rate` multiplies the learning rate.
  int add_parameter(const Origin& origin, const Ints& shape, const Initializer& initializer, double rate);
  int add_parameter(const Origin& origin, const Tensor& value, double rate);
  int add_constant(const Origin& origin, double value);
  /// In the terms of NetworkNode.
  int add_operation(const Origin& origin, std::string operation, std::vector<int> inputs, Attributes attributes = {});
  /// A PastValue or FutureValue. `inputs` is called only when they are needed, so they may be computed from the delay.
  /// If it is empty, use set_inputs().
  int add_delay(const Origin& origin, std::string operation, int64_t steps, const Ints& shape,
                std::function<std::vector<int>()> inputs);
  /// Adds a whole model with its tags, and gives its roots.
  std::vector<int> add_network(const Network& network, const SourcePlace& place);
  /// Another node like this one, without its tags. A parameter's copy begins with the same value.
  int add_copy(int node, const Origin& origin);

  int size() const { return static_cast<int>(details_.size()); }
  const NetworkNode& node(int index) const { return pool_.nodes[index]; }
  const SourcePlace& place(int node) const { return details_[node].place; }
  void rename(int node, const std::string& name);
  /// With one of kTags.
  void tag(int node, const std::string& group);
  void untag(int node, const std::string& group) { details_[node].tags.erase(group); }
  const std::set<std::string>& tags(int node) const { return details_[node].tags; }
  /// Gives a delay its inputs now.
  void connect(int node);
  /// Passes each of the node's links through `target`.
  void relink(int node, const std::function<int(int)>& target);
  void set_inputs(int node, std::vector<int> inputs);
  /// Makes a node like another, except for its name and tags.
  void assign(int node, int source);
  /// Of a parameter; any other node is left alone. The rate multiplies the learning rate.
  void set_rate(int node, double rate);
  void set_value(int parameter, const Tensor& value);
  /// Stops a parameter from learning, and a batch normalisation from gathering statistics.
  void freeze(int node);

  /// The roots and all that they are computed from, nearest first. It goes no further back than `boundary`.
  std::vector<int> behind(const std::vector<int>& roots, const std::set<int>& boundary = {});
  /// Fails if the nodes behind it don't settle it.
  Ints shape_of(int node);

  struct Result {
    Network network;
    std::vector<std::string> random_parameters;
  };
  /// The network behind `roots`, checked and initialised. Of two nodes with one name, the nearer keeps it.
  Result finish(const std::vector<int>& roots);

 private:
  struct Details {
    SourcePlace place;
    std::set<std::string> tags;
    std::optional<Initializer> initializer;
    uint64_t stream = 0;
    std::function<std::vector<int>()> late_inputs;
    bool loaded = false;
  };

  int add(const Origin& origin, NetworkNode node);
  std::vector<std::optional<Ints>> infer(const std::vector<int>& nodes);
  void initialize(int node);

  DType dtype_;
  uint64_t seed_;
  Network pool_;
  std::vector<Details> details_;
  std::set<std::string> axes_;
  uint64_t streams_ = 0;
};

}  // namespace cntk
