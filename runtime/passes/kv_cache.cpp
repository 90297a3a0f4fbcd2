#include "passes/kv_cache.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/kv_cache.h"
#include "ops/measuring.h"
#include "ops/rotary.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk {
namespace {

using Update = CacheLayout::Update;

Value without_views(Value value) {
  while ((value.is(op::reshape) || is_copy(*value.node)) && value.operand(0).type() == value.type())
    value = Value(value.operand(0));
  return value;
}

/// Whether the value is an input [batch, heads, length, width] with new rows.
bool extends_input(const Value& value) {
  const bool appends =
      value.is(op::concat) && value.node->inputs().size() == 2 && value.attributes().integer("axis") == 2;
  const bool scatters = value.is(op::tensor_scatter) && !value.attributes().flag("circular");
  if ((!appends && !scatters) || value.rank() != 4 || value.dtype() != DType::f32) return false;
  const Value past = without_views(value.operand(0));
  return past.is(op::input) && past.dim(1).is_constant() && past.dim(3).is_constant();
}

Update update_of(const Value& present) {
  if (present.is(op::concat)) return Update::concat;
  return present.attributes().has("room") ? Update::scatter_and_clear : Update::scatter;
}

/// Whether the two can share a table. Lengths that the types leave open are compared in each call.
bool grow_alike(const Value& a, const Value& b) {
  return update_of(a) == update_of(b) && a.operand(1).dim(2) == b.operand(1).dim(2) &&
         (a.is(op::concat) || (a.operand(2) == b.operand(2) && a.attributes() == b.attributes()));
}

bool has_a_query_for_each_new_key(const Node& attention) {
  return attention.types()[0].shape[1] == attention.input(1).operand(1).dim(2);
}

/// [batch, heads, length, width] as [batch, length, heads * width].
Value by_tokens(const Value& x) { return flatten_from(move_axis(x, 1, 2), 2); }

/// The Attention nodes whose keys and values can be kept in place, and those among the graph's inputs and outputs.
struct Caches {
  Caches(const ModelGraph& model, const Target& target) : model_(model), uses_(model.graph) {
    const Graph& graph = model.graph;
    for (const Value& given : graph.inputs) collect_symbols(*given.node, known_);
    for (const NodePtr& node : sorted_nodes(graph.outputs)) {
      if (!node->is(op::attention) || !target.accepts(*node) || !is_cache(node->input(1)) ||
          !is_cache(node->input(2)) || !grow_alike(node->input(1), node->input(2)) ||
          !has_a_query_for_each_new_key(*node) || (first && !has_lengths_of_first(*node)))
        continue;
      if (!first) first = node;
      Ints& own = places[node.get()];
      for (const Value& present : {node->input(1), node->input(2)}) {
        pasts.push_back(std::ranges::find(graph.inputs, present.operand(0)) - graph.inputs.begin());
        presents.push_back(std::ranges::find(graph.outputs, present) - graph.outputs.begin());
        own.push_back(std::exchange(elements_, elements_ + (present.dim(1) * present.dim(3)).constant()));
      }
    }
  }

  NodePtr first;
  std::unordered_map<const Node*, Ints> places;
  Ints pasts, presents;

 private:
  /// Its only readers are one Attention and the caller, and its length is known before the run.
  bool is_cache(const Value& present) const {
    const auto is_at = [](const std::vector<Port>& ports, const Values& all, const Value& value) {
      return std::ranges::any_of(ports, [&](const Port& port) { return all[port.position] == value; });
    };
    std::vector<std::string> symbols = known_;
    collect_symbols(*present.node, symbols);
    return extends_input(present) && symbols.size() == known_.size() && uses_.read_once(present.operand(0)) &&
           uses_.count(present) == 2 && is_at(model_.inputs, model_.graph.inputs, present.operand(0)) &&
           is_at(model_.outputs, model_.graph.outputs, present);
  }

  bool has_lengths_of_first(const Node& node) const {
    const Value& keys = node.input(1);
    const bool shares_mask =
        std::min(node.inputs().size(), first->inputs().size()) > kMask && node.input(kMask) == first->input(kMask);
    return grow_alike(keys, first->input(1)) && (shares_mask || keys.dim(2) == first->input(1).dim(2));
  }

  const ModelGraph& model_;
  std::vector<std::string> known_;
  Uses uses_;
  int64_t elements_ = 0;
};

/// From an Attention's operands.
Value cached_attention(const Attributes& attributes, Values inputs, const Value& table, const Value& places) {
  Attributes appending{{"columns", Ints{std::max<int64_t>(attributes.ints("columns")[0], 0), 0, 0}}};
  for (const char* name : {"heads", "key_heads"}) appending.set(name, attributes.integer(name));
  appending.set("widths", attributes.ints("widths"));
  const Value none = scalar(DType::f32, 0);
  const Shape keys{inputs[1].dim(2)};
  inputs[0] = apply(op::cache_append,
                    {table, places, inputs[0].rank() == 4 ? by_tokens(inputs[0]) : inputs[0],
                     by_tokens(inputs[1].operand(1)), by_tokens(inputs[2].operand(1)), none, none},
                    appending);
  inputs[1] = table;
  inputs[2] = places;
  return apply(op::attention, inputs, attributes.with("cached", keys).with("columns", Ints{0, -1, -1}));
}

}  // namespace

bool has_presents(const ModelGraph& model) {
  return std::ranges::any_of(model.graph.outputs, [](const Value& x) { return extends_input(without_views(x)); });
}

void keep_caches_in_place(ModelGraph& model, const Target& target) {
  Graph& graph = model.graph;
  recognize(graph);
  rewrite(graph, rules::read_heads_in_place);
  const Caches caches(model, target);
  if (!caches.first) return;

  Value table;
  Value starts;
  const Value given = input({DType::i64, {caches.first->input(1).dim(0), kCacheColumns}});
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    const auto places = caches.places.find(node.get());
    if (places == caches.places.end()) return with_inputs(node, std::move(inputs));
    if (const Value& keys = inputs[1]; !table) {
      if (keys.is(op::tensor_scatter)) starts = keys.operand(2);
      table = apply(op::cache_table, {given, starts ? starts : size_value(0)},
                    {{"pasts", caches.pasts},
                     {"presents", caches.presents},
                     {"update", static_cast<int64_t>(update_of(keys))},
                     {"length", Shape{keys.dim(2)}},
                     {"new_tokens", Shape{keys.operand(1).dim(2)}},
                     {"starts", starts ? std::ssize(graph.outputs) : -1}});
    }
    const Values result{cached_attention(node->attributes(), inputs, table, constant(Tensor::of(places->second)))};
    label_new_nodes(result, node->label());
    return result;
  });
  model.add_input(given);
  if (starts) model.add_output(starts);
  // Each holds on to the table, so that the cache is found whatever else is read.
  for (const int64_t position : caches.presents) graph.outputs[position] = table;
}

Values rules::append_in_one_pass(const NodePtr& node, const Uses& uses) {
  const bool appends = node->is(op::cache_append);
  if (!appends && !node->is(op::rotary)) return {};
  Values inputs = node->inputs();
  Attributes attributes = node->attributes();
  Ints columns = appends ? attributes.ints("columns") : Ints{attributes.integer("column")};
  const std::span operands = std::span(inputs).subspan(appends ? kAppendedQueries : 0);
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!is_column_slice(operands[i])) continue;
    columns[i] += operands[i].attributes().shape("range")[0].constant();
    operands[i] = Value(operands[i].operand(0));
  }
  const auto is_turned = [&](size_t i) {
    const Value& x = operands[i];
    return x.is(op::rotary) && uses.read_once(x) && columns[i] == 0 &&
           x.attributes().integer("width") == attributes.ints("widths")[0] && x.operand(1) == operands[0].operand(1) &&
           x.operand(2) == operands[0].operand(2) &&
           x.attributes().flag("interleaved") == operands[0].attributes().flag("interleaved");
  };
  if (appends && !attributes.has("interleaved") && is_turned(0) && is_turned(1)) {
    attributes.set("interleaved", operands[0].attributes().integer("interleaved"));
    std::ranges::copy(std::span(operands[0].node->inputs()).subspan(1), operands.end() - 2);
    for (const size_t i : {0, 1}) {
      columns[i] = operands[i].attributes().integer("column");
      operands[i] = Value(operands[i].operand(0));
    }
  }
  if (inputs == node->inputs()) return {};
  return apply_all(node->operation(), inputs,
                   appends ? attributes.with("columns", columns) : attributes.with("column", columns[0]));
}

}  // namespace cntk
