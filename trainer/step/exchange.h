#pragma once

#include "exec/device.h"

namespace cntk {

/// How the processes of a data-parallel run add up what each has found on its share of a minibatch. It becomes a part
/// of one step's graph, and all processes must then run that step equally often.
class Exchange {
 public:
  /// State that each process has for itself.
  class Memory {
   public:
    virtual ~Memory() = default;
    /// It begins as zeros.
    virtual Value add_own_state(const std::string& name, const Type& type) = 0;
    virtual void assign_own(const Value& state, const Value& next) = 0;
  };

  struct Share {
    std::vector<std::string> uids;
    Values gradients;   ///< times `scale`
    Value scale;        ///< of the loss
    Value has_samples;  ///< if it is 0, the gradients may be anything
    Value samples;      ///< of all processes
  };

  /// They may be those of an earlier minibatch, or with 0 samples, of none.
  struct Sums {
    Values gradients;
    Value samples;
  };

  virtual ~Exchange() = default;

  /// Whether gradients travel in float16, and so need the loss to be scaled.
  virtual bool may_overflow() const = 0;

  // While the graph is built. Nodes with the attribute "turn" are run as early as that order allows.
  virtual Value add_up(const Value& numbers) = 0;
  virtual Sums add_up(const Share& share, Memory& memory) = 0;
  /// Null unless the node is one of its own.
  virtual std::unique_ptr<Kernel> compile(const Node& node) const = 0;

  // While steps run.
  /// Adds the symbols that its own nodes have.
  virtual void agree_on(Sizes& sizes) const = 0;
  /// The first text that is not empty, of all processes.
  virtual std::string first_of(const std::string& text) const = 0;
};

}  // namespace cntk
