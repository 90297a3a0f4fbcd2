#include "learners/learner.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Kind = Learner::Kind;

/// Positions in LearnerSettings::numbers(). A rate, and the logarithm of a momentum, take two: what holds for each
/// sample, and what for the whole minibatch.
enum Position : size_t { kRate = 0, kMomentum = 2, kVarianceMomentum = 4, kNoise = 6, kSamples };

Value root(const Value& x) { return call(Fn::sqrt, {x}); }
Value choose(const Value& condition, const Value& yes, const Value& no) {
  return call(Fn::select, {condition, yes, no});
}
Value at_most(const Value& x, double limit) { return call(Fn::min, {x, number(x, limit)}); }
Value at_least(const Value& x, double limit) { return call(Fn::max, {x, number(x, limit)}); }
Value inverse(const Value& x) { return number(x, 1) / x; }

Value sum_of(const Value& x) {
  Ints axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes.empty() ? x : reshape(reduce(x, "sum", axes), {});
}

class Rule {
 public:
  /// The scalars are worked out in float64, as CNTK's were.
  Rule(const Learner& learner, Update& update) : learner_(learner), update_(update), type_(update.samples().dtype()) {
    const auto setting = [&](size_t position) { return cast(update.setting(position), DType::f64); };
    const Value samples = choose(setting(kSamples), setting(kSamples), cast(update.samples(), DType::f64));
    const Value summed = learner.mean_gradient ? number(samples, 1) : samples;
    const Value rate = (setting(kRate) * samples + setting(kRate + 1)) / summed;
    const auto momentum_at = [&](size_t position) {
      return call(Fn::exp, {setting(position) * samples + setting(position + 1)});
    };
    const Value momentum = momentum_at(kMomentum);
    const Value variance_momentum = momentum_at(kVarianceMomentum);

    per_sample_ = cast(inverse(samples), type_);
    summed_ = cast(summed, type_);
    rate_ = cast(rate, type_);
    momentum_ = cast(momentum, type_);
    variance_momentum_ = cast(variance_momentum, type_);
    gain_ = learner.unit_gain ? 1 - momentum_ : number(momentum_, 1);
    if (learner.kind == Kind::fs_adagrad) {
      const Value before = update.add_scalar_state("smoothed_samples");
      const Value smoothed = variance_momentum * cast(before, DType::f64) + (1 - variance_momentum) * samples;
      update.assign(before, cast(smoothed, type_));
      scale_ = cast(root(smoothed) * learner.multiplier_scale, type_);
    } else if (learner.kind == Kind::adam || learner.kind == Kind::adamax) {
      const Value steps = learner.counts_steps ? cast(count_step(), DType::f64) : number(samples, 1);
      const auto warmed = [&](const Value& kept) { return 1 - call(Fn::pow, {kept, steps}); };
      scale_ = cast(
          (learner.kind == Kind::adam ? root(warmed(variance_momentum)) : number(steps, 1)) / warmed(momentum), type_);
    } else if (learner.kind == Kind::rms_prop) {
      has_begun_ = count_step() + -1;
    }
  }

  void apply(const Learnable& whole) {
    const Learnable parameter = passes_over_unused(whole) ? update_.used_rows(whole) : whole;
    changes_ = is_lazy(parameter) ? parameter.gradient : Value{};
    const bool is_regularized =
        parameter.is_regularized && (learner_.regularizes_batch_normalization || !parameter.is_batch_normalization);
    const Value rate = rate_ * parameter.rate_multiplier;
    Value gradient = clipped(learner_.mean_gradient ? parameter.gradient * per_sample_ : parameter.gradient);
    if (is_regularized && learner_.l2 > 0) gradient = gradient + parameter.value * (summed_ * learner_.l2);

    Value next = parameter.value - change(parameter, gradient, rate);
    if (learner_.adds_noise) next = next + normal(next.shape()) * update_.setting(kNoise);
    if (is_regularized && learner_.l1 > 0) {
      const Value threshold = rate * summed_ * learner_.l1;
      next = next - call(Fn::clip, {next, -threshold, threshold});
    }
    kept(parameter.value, next);
  }

 private:
  /// L2 gives every element a gradient.
  bool is_looked_up(const Learnable& parameter) const { return learner_.l2 == 0 && parameter.is_looked_up; }

  bool is_lazy(const Learnable& parameter) const { return learner_.is_lazy && parameter.is_table; }

  /// Whether elements without a gradient, and their state, stay as they are.
  bool passes_over_unused(const Learnable& parameter) const {
    if (is_lazy(parameter)) return true;
    const bool skips = (learner_.kind == Kind::momentum || learner_.kind == Kind::adagrad) && is_looked_up(parameter);
    return (learner_.kind == Kind::sgd || skips) && learner_.l1 == 0 && learner_.l2 == 0 && !learner_.adds_noise;
  }

  /// The number of this step, from 1.
  Value count_step() {
    const Value before = update_.add_scalar_state("updates");
    return kept(before, before + 1);
  }

  Value kept(const Value& state, const Value& next) {
    update_.assign(state, changes_ ? choose(changes_, next, state) : next);
    return next;
  }

  /// By Box and Muller's transform.
  Value normal(const Shape& shape) {
    const Value radius = root(call(Fn::log, {update_.random_uniform(shape)}) * -2);
    return radius * call(Fn::cos, {update_.random_uniform(shape) * (2 * std::numbers::pi)});
  }

  Value clipped(const Value& gradient) const {
    if (std::isinf(learner_.clipping_threshold)) return gradient;
    const Value limit = summed_ * learner_.clipping_threshold;
    if (learner_.clips_elements) return call(Fn::clip, {gradient, -limit, limit});
    const Value norm = root(sum_of(gradient * gradient));
    return gradient * choose(call(Fn::greater, {norm, limit}), limit / norm, number(norm, 1));
  }

  /// What the step takes away from the parameter.
  Value change(const Learnable& parameter, const Value& gradient, const Value& rate) {
    switch (learner_.kind) {
      case Kind::momentum:
      case Kind::nesterov:
        return with_momentum(parameter, gradient, rate);
      case Kind::adagrad:
        return adagrad(parameter, gradient, rate);
      case Kind::fs_adagrad:
        return fs_adagrad(parameter, gradient) * rate;
      case Kind::rms_prop:
        return rms_prop(parameter, gradient, rate);
      case Kind::adam:
      case Kind::adamax:
        return adam(parameter, gradient) * (scale_ * rate);
      case Kind::ada_delta:
        return ada_delta(parameter, gradient) * rate;
      case Kind::sgd:
        break;
    }
    return gradient * rate;
  }

  Value with_momentum(const Learnable& parameter, const Value& gradient, const Value& rate) {
    // CNTK keeps the rate inside the velocity, except for look-ups. The two differ when the rate changes.
    const bool skips = learner_.kind == Kind::momentum && is_looked_up(parameter);
    const Value before = update_.add_state(parameter, "velocity");
    const Value push = gradient * (skips ? gain_ : gain_ * rate);
    const Value velocity = before * momentum_ + push;
    update_.assign(before, skips ? choose(gradient, velocity, before) : velocity);
    if (skips) return choose(gradient, velocity * rate, number(velocity, 0));
    return learner_.kind == Kind::nesterov ? velocity * momentum_ + push : velocity;
  }

  /// The rate, divided by the mean of the multipliers.
  Value normalized(const Value& rate, const Value& multipliers) const {
    if (!learner_.normalizes_multipliers) return rate;
    return rate * static_cast<double>(product(multipliers.shape()).constant()) / sum_of(multipliers);
  }

  Value adagrad(const Learnable& parameter, const Value& gradient, const Value& rate) {
    constexpr double kFloor = 1e-16;
    const Value before = update_.add_state(parameter, "squares");
    const Value multipliers = inverse(root(kept(before, before + gradient * gradient) + kFloor));
    if (!learner_.normalizes_multipliers || !is_looked_up(parameter))
      return gradient * multipliers * normalized(rate, multipliers);
    const Value used = call(Fn::not_equal, {gradient, number(gradient, 0)});
    return gradient * multipliers * (rate * sum_of(used) * call(Fn::guarded_reciprocal, {sum_of(used * multipliers)}));
  }

  Value mean_square(const Value& before, const Value& x, const Value& keep) {
    return kept(before, before * keep + x * x * (1 - keep));
  }

  Value fs_adagrad(const Learnable& parameter, const Value& gradient) {
    constexpr double kLargestMultiplier = 10;
    const Value squares = mean_square(update_.add_state(parameter, "squares"), gradient, variance_momentum_);
    const Value scaled = choose(squares, gradient * at_most(scale_ / root(squares), kLargestMultiplier), gradient);
    const Value before = update_.add_state(parameter, "velocity");
    const Value velocity = before * momentum_ + scaled * gain_;
    update_.assign(before, choose(momentum_, velocity, before));
    return velocity;
  }

  Value rms_prop(const Learnable& parameter, const Value& gradient, const Value& rate) {
    constexpr double kFirstStep = 0.02;
    constexpr double kFloor = 1e-6;
    // Scripts give an infinite bound, under which a step that keeps growing would overflow.
    constexpr double kLargestStep = 1e25;
    const Learner::RmsProp& options = learner_.rms_prop;
    const double largest = std::min(options.largest, kLargestStep);
    const Value squares = mean_square(update_.add_state(parameter, "squares"), gradient,
                                      choose(has_begun_, number(rate, options.gamma), number(rate, 0)));
    const Value signs = update_.add_state(parameter, "signs");
    const Value agrees = call(Fn::greater, {signs * kept(signs, call(Fn::sign, {gradient})), number(rate, 0)});
    const Value before = update_.add_state(parameter, "steps", kFirstStep);
    const Value steps = kept(before, choose(agrees, at_most(before * options.increase, largest),
                                            at_least(before * options.decrease, options.smallest)));
    const Value multipliers = steps / root(squares + kFloor);
    return gradient * multipliers * normalized(rate, multipliers);
  }

  Value adam(const Learnable& parameter, const Value& gradient) {
    const bool is_adamax = learner_.kind == Kind::adamax;
    const Value sizes = update_.add_state(parameter, is_adamax ? "peaks" : "squares");
    const Value size = is_adamax ? kept(sizes, call(Fn::max, {sizes * variance_momentum_, call(Fn::abs, {gradient})}))
                                 : root(mean_square(sizes, gradient, variance_momentum_));
    const Value before = update_.add_state(parameter, "velocity");
    return kept(before, before * momentum_ + gradient * gain_) / (size + learner_.epsilon);
  }

  Value ada_delta(const Learnable& parameter, const Value& gradient) {
    const Value keep = number(gradient, learner_.rho);
    const Value squares = mean_square(update_.add_state(parameter, "squares"), gradient, keep);
    const Value changes = update_.add_state(parameter, "changes");
    Value delta = root(changes + learner_.epsilon) / root(squares + learner_.epsilon) * gradient;
    mean_square(changes, delta, keep);
    return delta;
  }

  const Learner& learner_;
  Update& update_;
  DType type_;
  Value per_sample_;
  Value summed_;  // how many samples' gradients are added up in what the rule sees
  Value rate_, momentum_, variance_momentum_, gain_;
  Value changes_;    // if the parameter in hand is updated lazily: not 0 where an element may change
  Value scale_;      // FSAdaGrad's factor, or Adam's correction
  Value has_begun_;  // RMSProp starts from the first gradient
};

}  // namespace

PerSamples momentum_from_time_constant(double samples) { return {samples > 0 ? std::exp(-1 / samples) : 0}; }

std::vector<double> LearnerSettings::numbers() const {
  // Stands for the logarithm of 0, and stays finite when it is multiplied.
  constexpr double kLowest = -1e4;
  std::vector<double> all;
  const auto add = [&](double amount, int64_t size) {
    const bool is_any = size == PerSamples::kAnySize;
    all.insert(all.end(), {is_any ? 0 : amount / static_cast<double>(size), is_any ? amount : 0});
  };
  add(rate.value, rate.samples);
  for (const auto& [value, size] : {momentum, variance_momentum})
    value > 0 ? add(std::log(value), size) : add(kLowest, PerSamples::kAnySize);
  all.insert(all.end(), {noise, static_cast<double>(samples)});
  return all;
}

UpdateRule update_rule(Learner learner) {
  return [learner](Update& update, std::span<const Learnable> parameters) {
    Rule rule(learner, update);
    for (const Learnable& parameter : parameters) rule.apply(parameter);
  };
}

}  // namespace cntk
