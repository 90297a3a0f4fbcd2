#pragma once

#include "ops/elementwise.h"

// What the rules that recognise a pattern share.
namespace cntk::rules {

inline bool is_call(const Value& value, Fn fn) { return function_of(*value.node) == fn; }

/// `factor` times `operand`, which has the shape of the whole.
struct Scaled {
  Value operand;
  double factor = 1;
};

/// Looks through every multiplication and division by a number.
Scaled unscaled(const Value& value);

/// The operand of a sum or product that is not a number, and that number.
std::optional<std::pair<Value, double>> with_number(const Value& value, Fn commutative);

/// `operand` with a constant that varies only along its last axis.
struct ChannelStep {
  Fn fn;
  Value operand;
  Value channels;  ///< a vector as long as that axis

  bool shifts() const { return fn == Fn::add || fn == Fn::sub; }
};

/// Whether multiplying or dividing weights by this constant is as good as doing so to their product. Terms that
/// became infinite would cancel to NaN where their sum is only infinite.
bool is_safe_factor(Fn fn, const Value& numbers);

/// Only a shift, or a safe factor.
std::optional<ChannelStep> match_channel_step(const Node& node);

}  // namespace cntk::rules
