#pragma once

#include <functional>
#include <span>

#include "graph/graph.h"

namespace cntk {

/// A parameter that training changes. A step may keep its elements in another order than the model does, so a learner
/// must treat them all alike.
struct Learnable {
  std::string uid;
  Value value;
  Value gradient;  ///< of the criterion, summed over the minibatch
  double rate_multiplier = 1;
  bool is_batch_normalization = false;  ///< the scale or bias of one
  bool is_regularized = true;           ///< false if that one has disableRegularization
  bool is_looked_up = false;            ///< it only multiplies sparse inputs
  bool is_table = false;                ///< that, or it is only indexed, so most of its gradient is zero
};

/// What a learner builds its update from. Everything is float32, or float64 in a network of doubles.
class Update {
 public:
  virtual ~Update() = default;

  /// A scalar that each step is given, at this position of StepSettings::learner.
  virtual Value setting(size_t position) = 0;
  /// The criterion's count of samples in this minibatch, as a scalar.
  virtual Value samples() = 0;
  /// Numbers in (0, 1), new for each step and for each call.
  virtual Value random_uniform(const Shape& shape) = 0;

  /// For a rule that changes nothing where the gradient is zero. If the parameter is a table that is looked up, the
  /// result has just the rows that the minibatch uses, and some more with a gradient of zero. Otherwise it is the same.
  virtual Learnable used_rows(const Learnable& parameter) = 0;

  /// State with an element for each of a parameter's. It is saved as "<uid>/<name>".
  virtual Value add_state(const Learnable& parameter, const std::string& name, double initial = 0) = 0;
  /// State that is one number. It is saved under `name`.
  virtual Value add_scalar_state(const std::string& name, double initial = 0) = 0;
  /// Gives a parameter, or a state, its value for the next step.
  virtual void assign(const Value& state, const Value& next) = 0;
};

/// Called once, while a step is compiled.
using UpdateRule = std::function<void(Update& update, std::span<const Learnable> parameters)>;

}  // namespace cntk
