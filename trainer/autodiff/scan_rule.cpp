// The gradient of a Scan is a Scan in the other direction, whose states are the gradients of the states. It reads what
// the first has emitted. Sums over all steps, such as the gradients of weights, are left until it has ended: there they
// are one large product, not a small one for each step.

#include <algorithm>
#include <functional>

#include "autodiff/markers.h"
#include "autodiff/rules.h"
#include "graph/operation.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk::autodiff {
namespace {

/// Whether a value of a body is worth keeping for each frame. Integers are computed again, because an index may depend
/// on which other sequences are running.
bool is_storable(const Value& value) {
  const Shape& shape = value.shape();
  return is_real(value.dtype()) && !value.is(op::reshape) && !value.is(op::slice) && !value.is(op::stop_gradient) &&
         !is_copy(*value.node) && !shape.empty() && shape[0] == Dim::symbol(std::string(kRows)) &&
         std::all_of(shape.begin() + 1, shape.end(), [](const Dim& dim) { return dim.substitute(kRows, 0) == dim; });
}

/// Computes values of a body in another place, where they have `rows` rows.
class Transplant {
 public:
  /// `find` gives what stands for a value there, or nothing if it has to be computed.
  Transplant(Dim rows, std::function<Value(const Value&)> find) : rows_(std::move(rows)), find_(std::move(find)) {}

  Value operator()(const Value& value) {
    if (const auto known = moved_.find(value); known != moved_.end()) return known->second;
    if (const Value found = find_(value)) return moved_[value] = found;
    Values inputs;
    for (const Value& input : value.node->inputs()) inputs.push_back((*this)(input));
    Attributes attributes = value.attributes();
    for (const auto& [name, attribute] : value.attributes().entries()) {
      if (!std::holds_alternative<Shape>(attribute)) continue;
      Shape shape = std::get<Shape>(attribute);
      for (Dim& dim : shape) dim = dim.substitute(kRows, rows_);
      attributes.set(name, std::move(shape));
    }
    if (inputs == value.node->inputs() && attributes == value.attributes()) return moved_[value] = value;
    const Values results = apply_all(value.node->operation(), std::move(inputs), std::move(attributes));
    label_new_nodes(results, value.node->label());
    return moved_[value] = results[value.index];
  }

 private:
  Dim rows_;
  std::function<Value(const Value&)> find_;
  ValueMap<Value> moved_;
};

Value outer_of(const std::vector<Scan::Feed>& feeds, const Value& inner) {
  const auto found = std::ranges::find(feeds, inner, &Scan::Feed::inner);
  return found == feeds.end() ? Value{} : found->outer;
}

class Reversal {
 public:
  explicit Reversal(const Backward& backward)
      : forward_(*backward.node), reversed_(forward_.axis, !forward_.reverse), body_(forward_.body()) {
    const auto states = static_cast<int>(forward_.states.size());
    for (const Scan::Feed& feed : forward_.scanned) frames_of_[feed.inner] = feed.outer;
    Values seeds;
    for (int i = 0; i < states; ++i) seeds.push_back(reversed_.add_state(backward.gradient(i)));
    for (int i = states; i < std::ssize(body_.outputs); ++i) {
      frames_of_.emplace(body_.outputs[i], backward.result(i));
      seeds.push_back(backward.gradients[i] ? reversed_.add_scanned(backward.gradients[i]) : Value{});
    }
    Values variables;
    for (int i = 0; i < std::ssize(body_.inputs); ++i) {
      if (i < states || backward.wanted[Scan::kScheduleInputs + i]) variables.push_back(body_.inputs[i]);
    }
    const Values gradients = backpropagate(body_.outputs, seeds, variables);
    for (size_t i = 0; i < variables.size(); ++i) gradient_of_[variables[i]] = gradients[i];
  }

  Values gradients() {
    Transplant inside(Dim::symbol(std::string(kRows)), [&](const Value& value) { return feed(value); });
    for (size_t i = 0; i < forward_.states.size(); ++i) {
      const Value& previous = forward_.states[i].previous;
      reversed_.states[i].next = gradient_of_[previous] ? inside(gradient_of_[previous]) : zeros_like(previous.type());
    }

    // A dry run finds what the reversed Scan has to emit.
    Values needed;
    feed_gradients([&](const Value& value) {
      needed.push_back(value);
      return input({value.dtype(), Shape{forward_.axis.frames} + axes_of(value.shape(), 1)});
    });
    for (const Value& value : needed) reversed_.emitted.push_back(inside(value));
    const Values results = reversed_.build();

    const auto emitted = results.begin() + std::ssize(reversed_.states);
    Values all(Scan::kScheduleInputs);
    all.insert(all.end(), results.begin(), emitted);
    const Values of_feeds =
        feed_gradients([&](const Value& value) { return emitted[std::ranges::find(needed, value) - needed.begin()]; });
    all.insert(all.end(), of_feeds.begin(), of_feeds.end());
    return all;
  }

 private:
  /// Brings what the forward Scan has read or emitted into the reversed one.
  Value feed(const Value& value) {
    if (const auto found = frames_of_.find(value); found != frames_of_.end())
      return reversed_.add_scanned(found->second);
    if (const Value outer = outer_of(forward_.per_sequence, value)) return reversed_.add_per_sequence(outer);
    if (const Value outer = outer_of(forward_.fixed, value)) return reversed_.add_fixed(outer);
    return {};
  }

  /// The gradients of the feeds, computed for all frames at once. `emit` gives the frames of a value of the new body.
  Values feed_gradients(const std::function<Value(const Value&)>& emit) {
    Transplant outside(forward_.axis.frames, [&](const Value& value) {
      if (const auto found = frames_of_.find(value); found != frames_of_.end()) return found->second;
      if (const Value outer = outer_of(forward_.per_sequence, value)) return broadcast_to_frames(outer, forward_.axis);
      if (const Value outer = outer_of(forward_.fixed, value)) return outer;
      if (const Value outer = outer_of(reversed_.scanned, value)) return outer;
      return is_storable(value) ? emit(value) : Value{};
    });
    Values gradients;
    for (const Value& inner : std::span(body_.inputs).subspan(forward_.states.size())) {
      Value sum = gradient_of_[inner] ? outside(gradient_of_[inner]) : Value{};
      if (sum && outer_of(forward_.per_sequence, inner)) sum = segment_reduce(sum, forward_.axis.offsets, "sum");
      gradients.push_back(sum);
    }
    return gradients;
  }

  Scan forward_;
  Scan reversed_;
  Graph body_;
  ValueMap<Value> frames_of_;    // the values of the forward body that are known for every frame
  ValueMap<Value> gradient_of_;  // each input of the forward body, in terms of both bodies
};

}  // namespace

Values emit_intermediates(const Node& node) {
  Scan scan(node);
  for (const Scan::State& state : scan.states) scan.emitted.push_back(state.previous);
  for (const NodePtr& inner : sorted_nodes(scan.body().outputs)) {
    if (!inner->is(op::input)) std::ranges::copy_if(outputs_of(inner), std::back_inserter(scan.emitted), is_storable);
  }
  return scan.build();
}

Values scan_gradients(const Backward& backward) { return Reversal(backward).gradients(); }

}  // namespace cntk::autodiff
