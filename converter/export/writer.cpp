#include "converter/export/writer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/text.h"
#include "converter/export/conv_pool.h"
#include "converter/export/graph_builder.h"
#include "converter/export/verbatim.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/measuring.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk::converter {
namespace {

using Names = GraphBuilder::Names;

/// Our name for a function in CamelCase is ONNX's, but for these.
std::string onnx_name(Fn fn) {
  const std::map<Fn, std::string> others{
      {Fn::less_equal, "LessOrEqual"}, {Fn::greater_equal, "GreaterOrEqual"}, {Fn::select, "Where"}};
  std::string name = others.contains(fn) ? others.at(fn) : std::string(info_of(fn).name);
  name[0] = ascii::to_upper(name[0]);
  return name;
}

bool has_standard_function(const Node& elementwise) {
  const Fn fn = elementwise.attributes().expression("code").code.back().fn;
  return fn != Fn::binade && (fn < Fn::bit_and || fn > Fn::shift_right);
}

bool is_product(std::string_view operation) {
  return std::set<std::string_view>{"Conv", "ConvTranspose", "GRU", "LSTM", "MatMul", "RNN"}.contains(operation);
}

/// In ONNX Runtime.
bool lacks_double_kernel(std::string_view operation) {
  const std::set<std::string_view> others{"Acos",       "Acosh",       "Asin", "Asinh",    "Atan",
                                          "Atanh",      "AveragePool", "Cosh", "Elu",      "Erf",
                                          "MaxRoiPool", "ReduceProd",  "Sinh", "Softplus", "Tan"};
  return others.contains(operation) || (is_product(operation) && operation != "MatMul");
}

class StandardWriter {
 public:
  StandardWriter(int64_t opset, bool half) : out_(opset), half_(half) {}

  onnx::Model write(const ModelGraph& model, std::vector<std::string>& notes) {
    Names declared;
    std::map<std::string, Value> named;
    for (const auto* ports : {&model.inputs, &model.outputs}) {
      for (const Port& port : *ports) {
        // An input may be handed straight back, and an output may be listed twice.
        const Value& value = (ports == &model.inputs ? model.graph.inputs : model.graph.outputs)[port.position];
        const auto [earlier, is_new] = named.emplace(port.name, value);
        declared.push_back(!is_new && earlier->second == value ? port.name : out_.unique_name(port.name));
        if (declared.back() != port.name)
          notes.push_back(format("the name {} is taken, so it became {}", quote(port.name), quote(declared.back())));
      }
    }
    auto name = declared.begin();
    for (const Port& port : model.inputs) add_input(port, *name++, model.graph.inputs[port.position]);
    for (const NodePtr& node : sorted_nodes(model.graph.outputs)) {
      if (node->attributes().has("measured")) measured_[node->attributes().text("measured")] = {node, 0};
    }
    write_nodes(model.graph.outputs);
    if (!refused_.empty())
      refuse("standard ONNX can't express these nodes: {}", join({refused_.begin(), refused_.end()}));
    if (!unknown_sizes_.empty())
      refuse("standard ONNX can't express these sizes: {}", join({unknown_sizes_.begin(), unknown_sizes_.end()}));
    for (const Port& port : model.outputs) add_output(port, *name++, model.graph.outputs[port.position]);

    if (!narrowed_.empty())
      notes.push_back(format("computed in float, as ONNX Runtime has no double kernel for them: {}",
                             join({narrowed_.begin(), narrowed_.end()})));
    for (const std::string& label : too_large_)
      notes.push_back(format("{} has a constant out of range for fp16, so it stays in fp32", quote(label)));
    return out_.finish();
  }

 private:
  void add_input(const Port& port, const std::string& name, const Value& value) {
    ports_.insert(name);
    declare(*out_.graph->add_inputs(), name, {port.is_half ? DType::f16 : port.type.dtype, port.type.shape});
    out_.label = name;
    names_[value] = port.is_half ? out_.cast(name, port.type.dtype) : name;
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (!value.dim(axis).is_symbol()) continue;
      sizes_.emplace(value.dim(axis).to_string(),
                     out_.opset >= 15 ? out_.add("Shape", {name}, {{"start", axis}, {"end", axis + 1}})
                                      : out_.add("Gather", {out_.add("Shape", {name}), out_.integers({axis})}));
    }
  }

  void add_output(const Port& port, const std::string& name, const Value& value) {
    out_.label = name;
    if (ports_.insert(name).second)
      out_.add_node("Identity", {port.is_half ? out_.cast(name_of_value(value), DType::f16) : name_of_value(value)}, {},
                    1)
          .set_outputs(0, name);
    declare(*out_.graph->add_outputs(), name, {port.is_half ? DType::f16 : value.dtype(), value.shape()});
  }

  void write_nodes(const Values& values) {
    for (const NodePtr& node : sorted_nodes(values)) {
      const bool is_schedule = node->is(op::uniform_offsets) || node->is(op::length_order);
      if (node->is(op::constant) || node->is(op::input) || is_schedule || names_.contains({node, 0})) continue;
      out_.label = node->label();
      Names results = write_node(*node);
      if (results.empty()) refused_.insert(format("{} ({})", quote(node->label()), node->operation().name));
      results.resize(node->types().size());
      for (const Value& value : outputs_of(node)) names_[value] = results[value.index];
    }
  }

  std::string name_of_value(const Value& value) {
    std::string& name = names_[value];
    if (name.empty() && value.is(op::constant)) name = out_.constant(*constant_of(value));
    return name;
  }

  std::string name_as(const Value& value, DType dtype) {
    if (value.dtype() == dtype) return name_of_value(value);
    if (!value.is(op::constant)) return out_.cast(name_of_value(value), dtype);
    std::string& name = converted_[value][dtype];
    if (name.empty()) name = out_.constant(constant_of(value)->converted(dtype));
    return name;
  }

  /// Adds a node whose real operands have the type of its result, and computes it in another if that is called for.
  std::string compute(const std::string& operation, const Values& operands, DType type,
                      const Attributes& attributes = {}, const Names& settings = {}) {
    DType inner = type;
    if (type == DType::f64 && lacks_double_kernel(operation)) {
      inner = DType::f32;
      narrowed_.insert(operation);
    }
    if (half_ && type == DType::f32 &&
        (is_product(operation) || (operation == "Gather" && operands[0].is(op::constant)))) {
      const bool fits = std::ranges::all_of(operands, [](const Value& x) {
        return !x.is(op::constant) || !is_real(x.dtype()) || fits_in_half(*constant_of(x));
      });
      if (fits) inner = DType::f16;
      if (!fits) too_large_.insert(out_.label);
    }
    Names inputs;
    for (const Value& operand : operands)
      inputs.push_back(name_as(operand, operand.dtype() == type ? inner : operand.dtype()));
    inputs.insert(inputs.end(), settings.begin(), settings.end());
    const std::string result = out_.add(operation, inputs, attributes);
    return inner == type ? result : out_.cast(result, type);
  }

  /// A size, as an int64 vector of one element. It is computed in the outermost graph.
  std::string size(const Dim& dim) {
    if (dim.is_constant()) return out_.integers({dim.constant()});
    if (const auto found = sizes_.find(dim.to_string()); found != sizes_.end()) return found->second;
    onnx::GraphData* const current = std::exchange(out_.graph, out_.model.mutable_graph());
    const std::string label = out_.label;
    Names stack;
    if (dim.is_symbol()) {
      // If what measures the size is refused, any name will do.
      const auto found = measured_.find(measurement_of(dim.to_string()));
      if (found == measured_.end()) unknown_sizes_.insert(dim.to_string());
      const Value source = found != measured_.end() ? found->second : constant(Tensor());
      write_nodes({source});
      stack = {source.is(op::measure) ? names_.at(source) : out_.add("Shape", {name_of_value(source)})};
    }
    for (const DimStep& step : dim.is_symbol() ? std::vector<DimStep>{} : dim.steps()) {
      if (step.kind == DimStep::Kind::number || step.kind == DimStep::Kind::symbol) {
        stack.push_back(size(step.kind == DimStep::Kind::number ? Dim(step.number) : Dim::symbol(step.symbol)));
        continue;
      }
      constexpr std::array kNames{"", "", "Add", "Mul", "Div", "Min"};
      // ONNX divides towards zero, but its remainder is that of dividing downwards.
      if (step.kind == DimStep::Kind::floor_div)
        stack.end()[-2] = out_.add("Sub", {stack.end()[-2], out_.add("Mod", {stack.end() - 2, stack.end()})});
      stack.end()[-2] = out_.add(kNames[static_cast<size_t>(step.kind)], {stack.end() - 2, stack.end()});
      stack.pop_back();
    }
    out_.graph = current;
    out_.label = label;
    const bool is_of_this_loop = dim.substitute(kRows, 0) != dim;
    return is_of_this_loop ? stack[0] : sizes_[dim.to_string()] = stack[0];
  }

  std::string sizes(const Shape& shape) {
    if (is_static(shape)) return out_.integers(evaluate(shape, {}));
    Names parts;
    for (const Dim& dim : shape) parts.push_back(size(dim));
    return parts.size() == 1 ? parts[0] : out_.add("Concat", parts, {{"axis", 0}});
  }

  std::string reshaped(const std::string& name, Shape shape) {
    const auto varies = [](const Dim& dim) { return !dim.is_constant(); };
    if (std::ranges::count_if(shape, varies) == 1 && product(shape) != 0) *std::ranges::find_if(shape, varies) = -1;
    const bool may_be_empty = out_.opset >= 14 && (!is_static(shape) || product(shape) == 0);
    return out_.add("Reshape", {name, sizes(shape)}, may_be_empty ? Attributes{{"allowzero", 1}} : Attributes{});
  }

  std::string scalar_size(const Dim& dim) { return reshaped(size(dim), {}); }

  std::string range(const std::string& count) {
    return out_.add("Range", {out_.constant(Tensor::filled(DType::i64, {}, 0)), count,
                              out_.constant(Tensor::filled(DType::i64, {}, 1))});
  }

  std::string elementwise(const Node& node) {
    const Type& type = node.types()[0];
    const Values& inputs = node.inputs();
    if (is_copy(node)) {
      const std::string converted = name_as(inputs[0], type.dtype);
      return inputs[0].shape() == type.shape ? converted : out_.add("Expand", {converted, sizes(type.shape)});
    }
    const Fn fn = node.attributes().expression("code").code.back().fn;
    if (fn == Fn::select)
      return out_.add("Where",
                      {name_as(inputs[0], DType::boolean), name_of_value(inputs[1]), name_of_value(inputs[2])});
    const std::string result = compute(onnx_name(fn), inputs, type.dtype);
    return fn >= Fn::equal && fn <= Fn::greater_equal ? out_.cast(result, type.dtype) : result;
  }

  std::string sliced(const Node& node) {
    const int64_t step = node.attributes().integer("step");
    const Dim& start = node.attributes().shape("range")[0];
    const Dim& count = node.attributes().shape("range")[1];
    // Backwards, the end may lie before the first position. Only a count from the last can say that.
    const Dim end = start + count * step - (step > 0 ? 0 : node.input(0).shape()[node.attributes().integer("axis")]);
    return out_.add("Slice", {name_of_value(node.input(0)), size(start), size(end),
                              size(node.attributes().integer("axis")), size(step)});
  }

  std::string wrapped(const Node& check) {
    const std::string index = name_of_value(check.input(0));
    const std::string from_end = out_.add("Add", {index, scalar_size(check.attributes().shape("extent")[0])});
    return out_.add("Where", {out_.add("Less", {index, scalar_size(0)}), from_end, index});
  }

  /// ONNX's Gather counts negative indices from the end by itself.
  std::string gathered(const Node& node) {
    const int64_t axis = node.attributes().integer("axis");
    const Value& data = node.input(0);
    const Value& indices = node.input(1);
    const bool is_checked =
        indices.is(op::check_index) && indices.attributes().shape("extent")[0] == data.shape()[axis];
    return compute("Gather", {data, is_checked ? indices.operand(0) : indices}, data.dtype(), {{"axis", axis}});
  }

  std::string reduced(const Node& node) {
    const std::map<std::string, std::string> names{{"sum", "Sum"}, {"mean", "Mean"},    {"max", "Max"},
                                                   {"min", "Min"}, {"product", "Prod"}, {"log_sum_exp", "LogSumExp"}};
    const std::string operation = "Reduce" + names.at(node.attributes().text("kind"));
    const Ints axes{node.attributes().integer("axis")};
    const DType type = node.types()[0].dtype;
    return out_.opset >= (operation == "ReduceSum" ? 13 : 18)
               ? compute(operation, node.inputs(), type, {}, {out_.integers(axes)})
               : compute(operation, node.inputs(), type, {{"axes", axes}});
  }

  Names windowed(const Node& node) {
    const Attributes& given = node.attributes();
    const Window window = Window::of(given);
    const std::optional<Ints> pads = onnx_pads(node);
    if (!pads || (node.is(op::pool) && window.rank() > 3)) return {};
    Attributes attributes{{"kernel_shape", window.kernel}, {"strides", window.strides}, {"pads", *pads}};
    if (std::ranges::max(window.dilations) > 1) attributes.set("dilations", window.dilations);
    if (attributes.has("dilations") && given.flag("average") && out_.opset < 19)
      refuse("node {}: a dilated AveragePool needs --opset 19 or later", quote(node.label()));
    if (node.is(op::conv)) attributes.set("group", given.integer("groups"));
    if (given.flag("count_padding")) attributes.set("count_include_pad", 1);
    const char* operation = node.is(op::conv)       ? (given.flag("transposed") ? "ConvTranspose" : "Conv")
                            : given.flag("average") ? "AveragePool"
                                                    : "MaxPool";
    return {compute(operation, node.inputs(), node.types()[0].dtype, attributes)};
  }

  std::string swapped_first_axes(const std::string& name, int rank) {
    Ints order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[0], order[1]);
    return out_.add("Transpose", {name}, {{"perm", order}});
  }

  /// Time is the first axis of what ONNX's Scan reads and gives. The body takes everything else from outside.
  Names scanned(const Node& node) {
    const Scan scan(node);
    const Dim batch = scan.axis.batch();
    const Dim& time = scan.axis.offsets.attributes().shape("length")[0];
    const auto declared = [&](const Value& value) {
      return Type{value.dtype(), Shape{batch} + axes_of(value.shape(), 1)};
    };
    sizes_[std::string(kRows)] = size(batch);
    // Bodies may share nodes, whose names are good in only one.
    const ValueMap<std::string> outer_names = names_;

    onnx::GraphData body;
    body.set_name(out_.unique_name(node.label() + "/body"));
    Names inputs;
    const auto add_argument = [&](const Value& inner, const std::string& outer) {
      inputs.push_back(outer);
      declare(*body.add_inputs(), names_[inner] = out_.unique_name(node.label() + "/argument"), declared(inner));
    };
    for (const Scan::State& state : scan.states) add_argument(state.previous, name_of_value(state.initial));
    for (const auto& [outer, inner] : scan.scanned) {
      add_argument(inner,
                   swapped_first_axes(reshaped(name_of_value(outer), Shape{batch, time} + axes_of(outer.shape(), 1)),
                                      outer.rank() + 1));
    }
    for (const auto* feeds : {&scan.per_sequence, &scan.fixed}) {
      for (const auto& [outer, inner] : *feeds) names_[inner] = name_of_value(outer);
    }
    onnx::GraphData* const current = std::exchange(out_.graph, &body);
    const Values ends = scan.body().outputs;
    write_nodes(ends);
    out_.label = node.label();
    for (const Value& end : ends)
      declare(*body.add_outputs(), out_.add("Identity", {name_of_value(end)}), declared(end));
    out_.graph = current;
    for (const NodePtr& inner : sorted_nodes(ends)) {
      for (const Value& value : outputs_of(inner)) {
        if (!outer_names.contains(value) && !value.is(op::constant)) names_.erase(value);
      }
    }

    Attributes attributes{{"num_scan_inputs", std::ssize(scan.scanned)}};
    if (scan.reverse) attributes.set("scan_input_directions", Ints(scan.scanned.size(), 1));
    if (scan.reverse && !scan.emitted.empty()) attributes.set("scan_output_directions", Ints(scan.emitted.size(), 1));
    onnx::NodeData& added = out_.add_node("Scan", inputs, attributes, ends.size());
    constexpr int kGraphAttribute = 5;
    onnx::AttributeData& attribute = *added.add_attributes();
    attribute.set_name("body");
    attribute.set_kind(kGraphAttribute);
    *attribute.mutable_graph() = std::move(body);
    Names results(added.outputs().begin(), added.outputs().end());
    for (size_t i = scan.states.size(); i < results.size(); ++i)
      results[i] = reshaped(swapped_first_axes(results[i], ends[i].rank() + 1), node.types()[i].shape);
    return results;
  }

  std::string as_it_stands(const Node& node) {
    Attributes attributes;
    for (const auto& [name, value] : node.attributes().entries()) {
      if (name != "operation" && name != "dtype" && name != "shape") attributes.set(name, value);
    }
    return compute(node.attributes().text("operation"), node.inputs(), node.types()[0].dtype, attributes);
  }

  /// Empty if ONNX has nothing for it.
  Names write_node(const Node& node) {
    const Attributes& given = node.attributes();
    const Values& inputs = node.inputs();
    const Type& type = node.types()[0];
    if (node.is(kVerbatim)) return {as_it_stands(node)};
    if (node.is(op::elementwise)) return has_standard_function(node) ? Names{elementwise(node)} : Names{};
    if (node.is(op::reshape)) return {reshaped(name_of_value(inputs[0]), type.shape)};
    if (node.is(op::transpose)) return {compute("Transpose", inputs, type.dtype, given)};
    if (node.is(op::slice)) return {sliced(node)};
    if (node.is(op::concat)) return {compute("Concat", inputs, type.dtype, given)};
    if (node.is(op::gather)) return {gathered(node)};
    if (node.is(op::check_index)) return {given.flag("wrap") ? wrapped(node) : name_of_value(inputs[0])};
    if (node.is(op::matmul)) return {compute("MatMul", inputs, type.dtype)};
    if (node.is(op::dense)) {
      const std::string product = compute("MatMul", {inputs[0], inputs[kWeights]}, type.dtype);
      return {uniform_number(inputs[kBias]) == 0 ? product : out_.add("Add", {product, name_of_value(inputs[kBias])})};
    }
    if (node.is(op::conv) || node.is(op::pool)) return windowed(node);
    if (node.is(op::reduce)) return {reduced(node)};
    if (node.is(op::softmax))
      return {compute(given.flag("log") ? "LogSoftmax" : "Softmax", inputs, type.dtype,
                      out_.opset < 13 ? Attributes{{"axis", -1}} : Attributes{})};
    if (node.is(op::top_k)) {
      const auto& results = out_.add_node("TopK", {name_of_value(inputs[0]), size(given.integer("k"))},
                                          {{"axis", given.integer("axis")}, {"largest", given.integer("largest")}}, 2)
                                .outputs();
      return {results.begin(), results.end()};
    }
    if (node.is(op::size_of)) return {scalar_size(given.shape("size")[0])};
    if (node.is(op::measure)) return {reshaped(name_of_value(inputs[0]), {1})};
    if (node.is(op::non_zero)) return {reshaped(out_.add("NonZero", {name_of_value(inputs[0])}), type.shape)};
    if (node.is(op::range_to)) return {range(name_of_value(inputs[0]))};
    if (node.is(op::pad_index) && given.ints("amounts") == Ints{0, 0}) return {range(scalar_size(type.shape[0]))};
    return node.is(op::scan) ? scanned(node) : Names{};
  }

  GraphBuilder out_;
  bool half_;
  ValueMap<std::string> names_;
  ValueMap<std::map<DType, std::string>> converted_;
  std::map<std::string, std::string> sizes_;
  std::map<std::string, Value, std::less<>> measured_;
  std::set<std::string> ports_, refused_, unknown_sizes_, narrowed_, too_large_;
};

}  // namespace

onnx::Model write_standard(const ModelGraph& model, int64_t opset, bool half, std::vector<std::string>& notes) {
  return StandardWriter(opset, half).write(model, notes);
}

}  // namespace cntk::converter
