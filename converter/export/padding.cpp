#include "converter/export/padding.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "converter/export/cells.h"
#include "converter/export/padded_axis.h"
#include "converter/export/verbatim.h"
#include "graph/rewrite.h"
#include "ops/assumption.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/leaves.h"
#include "ops/measuring.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk::converter {
namespace {

/// Over axis 1 of the unpacked rows, or over all of them.
Value reduce_frames(const PaddedAxis& axis, const Value& x, const std::string& kind, bool across_batch) {
  const double neutral = kind == "sum" || kind == "mean" ? 0
                         : kind == "product"             ? 1
                         : kind == "min"                 ? HUGE_VAL
                                                         : -HUGE_VAL;
  Value result =
      squeeze(reduce(axis.unpacked(x, neutral), kind == "mean" ? "sum" : kind, across_batch ? Ints{0, 1} : Ints{1}), 1);
  if (kind != "mean") return result;
  const Value counts = cast(across_batch ? reduce(axis.lengths, "sum", {0}) : axis.lengths, x.dtype());
  return result / reshape(counts, Shape{counts.dim(0)} + Shape(x.rank() - 1, 1));
}

class Padder {
 public:
  explicit Padder(const ModelGraph& model) : source_(model), uses_(model.graph) {}

  ModelGraph pad() {
    Values results;
    for (const Port& port : source_.outputs) results.push_back(source_.graph.outputs[port.position]);
    const bool looks_along = std::ranges::any_of(sorted_nodes(results), [](const NodePtr& node) {
      if (node->is(op::segment_reduce)) return true;
      return node->operation().host != nullptr && !node->is(op::pad_index) && !node->is(op::size_of);
    });
    for (const Port& port : source_.inputs) add_input(port, looks_along);
    for (const NodePtr& node : sorted_nodes(source_.graph.outputs)) {
      if (node->attributes().has("measured")) measuring_.emplace(node->attributes().text("measured"), Value{node, 0});
    }
    pad_nodes(source_.graph.outputs);
    for (const Value& output : source_.graph.outputs) {
      if (output.is(op::assume)) {
        refuse("node {}: the standard ONNX that we write would hold only for calls in which {}",
               quote(output.node->label()), Assumption::of(*output.node).claim);
      }
      if (output.is(op::measure) || output.is(op::non_zero)) result_.add_output(values_.at(output));
    }
    for (const Port& port : source_.outputs) add_output(port, looks_along);
    return std::move(result_);
  }

 private:
  void pad_nodes(const Values& values) {
    for (const NodePtr& node : sorted_nodes(values)) {
      if (!begun_.insert(node.get()).second) continue;
      if (node->is(op::input)) {
        // The counter of calls stays, so that the writer can name the nodes that draw random numbers.
        values_.try_emplace({node, 0}, Value{node, 0});
        continue;
      }
      // A node may mention a size without reading the node that measures it, which says what the size becomes.
      std::vector<std::string> symbols;
      collect_symbols(*node, symbols);
      for (const std::string& symbol : symbols) {
        const auto found = measuring_.find(symbol);
        if (found != measuring_.end() && !begun_.contains(found->second.node.get())) pad_nodes({found->second});
      }
      const Values padded = with_context("node " + node->label(), [&] { return padded_node(node); });
      label_new_nodes(padded, node->label());
      for (int i = 0; i < std::ssize(padded); ++i) values_[{node, i}] = padded[i];
    }
  }

  Dim padded(Dim dim) const {
    for (const auto& [symbol, size] : sizes_) dim = dim.substitute(symbol, size);
    return dim;
  }

  Shape padded(Shape shape) const {
    for (Dim& dim : shape) dim = padded(dim);
    return shape;
  }

  Attributes padded(const Attributes& attributes) const {
    Attributes result = attributes;
    for (const auto& [name, value] : attributes.entries()) {
      if (const Shape* shape = std::get_if<Shape>(&value)) result.set(name, padded(*shape));
    }
    return result;
  }

  Value new_input(const Port& port, const std::string& name, const Type& type) {
    Value value = input(type);
    result_.inputs.push_back({.name = name,
                              .type = type,
                              .position = result_.add_input(value),
                              .is_half = port.is_half && is_real(type.dtype)});
    return value;
  }

  void add_input(const Port& port, bool looks_along) {
    const Value& original = source_.graph.inputs[port.position];
    if (port.layout != Layout::sequence) {
      values_[original] = new_input(port, port.name, port.type);
      return;
    }
    const Value& offsets = source_.graph.inputs[port.offsets];
    const std::string frames = original.dim(0).to_string();
    const bool is_new_axis = !sizes_.contains(frames);
    const std::string suffix = sizes_.empty() ? "" : format("_{}", sizes_.size() + 1);
    const Dim batch = Dim::symbol(std::string(kBatch));
    if (!looks_along) {
      const bool batch_is_taken = std::ranges::count(source_.inputs, Layout::batch, &Port::layout) != 0;
      sizes_.emplace(frames, Dim::symbol((batch_is_taken ? "frames" : std::string(kBatch)) + suffix));
      values_[original] = new_input(port, port.name, {port.type.dtype, padded(port.type.shape)});
      return;
    }
    const Dim time = is_new_axis ? Dim::symbol("time" + suffix) : axes_.at(offsets).time;
    const Value unpacked =
        new_input(port, port.name, {port.type.dtype, Shape{batch, time} + axes_of(port.type.shape, 1)});
    if (is_new_axis) {
      add_axis(offsets, PaddedAxis(new_input(port, port.name + "_lengths", {DType::i64, {batch}}), time), frames);
      values_[offsets] = iota(batch + 1) * size_value(time);
    }
    values_[original] = reshape(unpacked, padded(port.type.shape));
  }

  void add_axis(const Value& offsets, const PaddedAxis& axis, const std::string& frames_symbol) {
    axes_.emplace(offsets, axis);
    if (frames_symbol.empty()) return;
    sizes_[frames_symbol] = axis.frames();
    counted_by_.emplace(frames_symbol, axis);
  }

  void add_output(const Port& port, bool looks_along) {
    const auto add = [&](const std::string& name, const Value& value) {
      result_.outputs.push_back({.name = name,
                                 .type = value.type(),
                                 .position = result_.add_output(value),
                                 .is_half = port.is_half && is_real(value.dtype())});
    };
    const Value& value = values_.at(source_.graph.outputs[port.position]);
    if (port.layout != Layout::sequence || !looks_along) return add(port.name, value);
    const PaddedAxis& axis = axes_.at(source_.graph.outputs[port.offsets]);
    add(port.name, axis.unpacked(value, 0));
    add(port.name + "_lengths", squeeze(axis.lengths, 1));
  }

  /// The axis whose frames a size counts.
  const PaddedAxis* axis_counted_by(const Dim& dim) const {
    const auto found = counted_by_.find(dim.to_string());
    return found == counted_by_.end() ? nullptr : &found->second;
  }

  Values padded_node(const NodePtr& node) {
    // These serve only the nodes that are handled below.
    if (node->is(op::length_order) || node->is(op::scatter_index)) return {};
    if (node->is(op::gather) && node->input(1).is(op::scatter_index)) return {};
    if (node->is(op::scan)) return padded_scan(node);
    if (node->is(op::segment_reduce)) return {padded_segment_reduce(*node)};

    Values inputs;
    for (const Value& input : node->inputs()) inputs.push_back(values_.at(input));
    if (node->is(op::unpack_index)) sizes_[node->attributes().text("measured")] = axes_.at(node->input(0)).time;
    const Attributes attributes = padded(node->attributes());
    std::optional<PaddedAxis> made;
    if (node->operation().host != nullptr) {
      const auto axis_of = [&](size_t input) -> const PaddedAxis& { return axes_.at(node->input(input)); };
      Values indices = padded_indices(*node, attributes, inputs, axis_of, made);
      if (made) add_axis({node, 0}, *made, attributes.text_or("measured", ""));
      if (!indices.empty()) return indices;
    }
    if (function_of(*node) == Fn::mul && axes_.contains(node->input(0))) {
      const PaddedAxis& whole = axes_.at(node->input(0));
      add_axis({node, 0}, PaddedAxis(whole.lengths * inputs[1], whole.time * constant_of(inputs[1])->to_ints()[0]), "");
    }
    if (node->is(op::size_of)) {
      if (const PaddedAxis* axis = axis_counted_by(node->attributes().shape("size")[0]))
        return {reshape(reduce(axis->lengths, "sum", {0}), {})};
    }
    if (node->is(op::reduce) && attributes.integer("axis") == 0) {
      if (const PaddedAxis* axis = axis_counted_by(node->input(0).dim(0)))
        return {reduce_frames(*axis, inputs[0], attributes.text("kind"), true)};
    }
    if (node->is(op::pad_index) && axis_counted_by(node->types()[0].shape[0]) != nullptr)
      refuse("it pairs frames by their place in the batch, which padding would change");
    return apply_all(node->operation(), inputs, attributes);
  }

  Value padded_segment_reduce(const Node& node) const {
    const Value& offsets = node.input(1);
    if (!offsets.is(op::scatter_index))
      return reduce_frames(axes_.at(offsets), values_.at(node.input(0)), node.attributes().text("kind"), false);
    // Padding is sent to a spare row at the end.
    const Value& rows = values_.at(offsets.operand(0));
    const Value& x = values_.at(node.input(0).operand(0));
    const Dim count = padded(offsets.dim(0) - 1);
    const Value targets = call(Fn::select, {call(Fn::less, {rows, number(rows, 0)}), size_value(count), rows});
    const Value nothing = expand(number(x, 0), Shape{count + 1} + axes_of(x.shape(), 1));
    return slice(verbatim("ScatterND", {nothing, unsqueeze(targets, 1), x}, nothing.type(), {{"reduction", "add"}}), 0,
                 0, count);
  }

  Value standard_layer(const OrdinaryCell& cell, const PaddedAxis& axis) const {
    Values sources;
    for (const Value& source : cell.sources) sources.push_back(values_.at(source));
    const Value x = concat(sources, 1);
    Values inputs{move_axis(reshape(x, {axis.batch, axis.time, x.dim(1)}), 0, 1), cell.input_weights,
                  cell.state_weights, cell.biases, cast(squeeze(axis.lengths, 1), DType::i32)};
    for (const Value& initial : cell.initial) inputs.push_back(unsqueeze(values_.at(initial), 0));
    if (cell.peepholes) inputs.push_back(cell.peepholes);
    const Dim hidden = cell.attributes.integer("hidden_size");
    const Value result =
        verbatim(cell.operation, inputs, {x.dtype(), {axis.time, 1, axis.batch, hidden}}, cell.attributes);
    return reshape(transpose(result, {2, 0, 1, 3}), {axis.frames(), hidden});
  }

  Values padded_scan(const NodePtr& node) const {
    Scan scan(*node);
    const PaddedAxis& axis = axes_.at(scan.axis.offsets);
    const Values results = outputs_of(node);
    const bool gives_states = std::any_of(results.begin(), results.begin() + std::ssize(scan.states),
                                          [&](const Value& state) { return uses_.count(state) > 0; });
    if (const std::optional<OrdinaryCell> cell = gives_states ? std::nullopt : recognise_cell(scan)) {
      Values padded_results(scan.states.size());
      padded_results.push_back(standard_layer(*cell, axis));
      return padded_results;
    }

    Graph body = scan.body();
    Values ends = body.inputs;
    ends.insert(ends.end(), body.outputs.begin(), body.outputs.end());
    for (const auto& [symbol, size] : sizes_) ends = substitute(ends, {}, symbol, size);
    auto inner = ends.begin();
    for (Scan::State& state : scan.states) state = {values_.at(state.initial), *inner++};
    for (auto* feeds : {&scan.scanned, &scan.per_sequence, &scan.fixed}) {
      for (Scan::Feed& feed : *feeds) feed = {values_.at(feed.outer), *inner++};
    }
    scan.set_results({inner, ends.end()});
    scan.axis = uniform_axis(axis.batch, axis.time);
    // A state must wait unchanged in the padding, if anything comes after that. ONNX also needs something to scan.
    if (scan.reverse || gives_states || scan.scanned.empty()) {
      const Value present = scan.add_scanned(flatten_from(axis.mask(), 0));
      for (Scan::State& state : scan.states) {
        const Value flag =
            reshape(cast(present, state.next.dtype()), present.shape() + Shape(state.next.rank() - 1, 1));
        state.next = call(Fn::select, {flag, state.next, state.previous});
      }
    }
    return scan.build();
  }

  const ModelGraph& source_;
  Uses uses_;
  ModelGraph result_;
  std::map<std::string, Value> measuring_;  // by symbol
  std::set<const Node*> begun_;
  ValueMap<Value> values_;
  ValueMap<PaddedAxis> axes_;  // by their offsets
  std::map<std::string, Dim> sizes_;
  std::map<std::string, PaddedAxis> counted_by_;
};

}  // namespace

ModelGraph pad_sequences(const ModelGraph& model) { return Padder(model).pad(); }

}  // namespace cntk::converter
