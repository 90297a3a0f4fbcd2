#include "formats/cntk/translate_onnx.h"

#include <algorithm>
#include <unordered_map>

#include "formats/onnx/scope.h"
#include "formats/onnx/tensor_lists.h"
#include "formats/onnx/tensors.h"
#include "formats/parse_message.h"

namespace cntk {

struct Variable::OnnxOrigin {
  onnx::Operand operand;
  Variable rows;  ///< what it is computed from that has the most dynamic axes
};

struct Translator::OnnxReading {
  struct Imported {
    Values operands;
    Variables results;
  };

  explicit OnnxReading(bool narrows_doubles) : reading{part, no_files, narrows_doubles, trial} {}

  onnx::Model part;  ///< of the node that is being read
  SideFiles no_files;
  onnx::Assumptions::Trial trial;
  onnx::Reading reading;
  /// By their attribute "onnx", so that the nodes of several outputs share one import.
  std::unordered_multimap<std::string, Imported> imported;
};

namespace {

std::string_view bytes_of(const NetworkNode& node) {
  const Tensor& stored = node.attributes.tensor("onnx");
  return {stored.data<char>(), stored.bytes()};
}

Variable rows_behind(const Variables& operands) {
  Variable leader;
  for (const Variable& operand : operands) {
    const Variable& rows = operand.onnx && operand.lead() == 0 ? operand.onnx->rows : operand;
    if (rows.axes > leader.axes) leader = rows.with(rows.value);
  }
  return leader;
}

onnx::Operand operand_for(const onnx::Declaration& declared, const Variable& given, const Variable& rows,
                          onnx::Reading& reading) {
  onnx::Operand operand = given.onnx ? given.onnx->operand : onnx::Operand{};
  operand.value = given.lead() == 0 ? given.value : given.on_axes_of(rows).value;
  if (const int32_t type = declared.type().tensor().element_type(); type != 0) {
    operand.value = cast(operand.value, reading.working_type(type));
    operand.narrow_type = onnx::narrow_type(type) != nullptr ? type : 0;
  }
  return operand;
}

Variables import_node(const TranslateContext& context, Translator::OnnxReading& state) {
  Translator& translator = context.translator;
  onnx::Reading& reading = state.reading;
  parse_onnx_part(context.node, state.part);
  const onnx::GraphData& graph = state.part.graph();
  if (graph.inputs_size() != std::ssize(context.operands))
    fail("expected {} operands, found {}", graph.inputs_size(), context.operands.size());

  reading.refusals = {};
  reading.assumptions.answers.clear();
  state.trial = {.avoids_guards = translator.loop != nullptr};
  reading.intercept = translator.intercept_onnx;
  reading.symbols = translator.symbol_count;
  // Each computation that has this node must draw the same numbers for it, whatever else it has.
  reading.draws = seed_of(context.node.uid.substr(0, context.node.uid.rfind("_Output_"))) / 2 + translator.onnx_seed;
  reading.call_counter = translator.loop == nullptr ? translator.call_counter : Value{};

  const Variable rows = rows_behind(context.operands);
  onnx::Scope scope(reading);
  for (int i = 0; i < graph.inputs_size(); ++i)
    scope.define(graph.inputs(i).name(), operand_for(graph.inputs(i), context[i], rows, reading));
  std::vector<std::string> names;
  for (const onnx::Declaration& output : graph.outputs()) names.emplace_back(output.name());
  const std::vector<onnx::Operand> operands = scope.read(graph, names);
  reading.refusals.raise();

  if (translator.loop != nullptr && (reading.call_counter || !scope.measuring().empty()))
    refuse("random numbers, and sizes that depend on values, can't be a part of a recurrence");
  if (reading.call_counter) translator.call_counter = reading.call_counter;
  translator.symbol_count = reading.symbols;
  std::ranges::copy(scope.measuring(), std::back_inserter(translator.measurements));
  translator.mixes_sequences |= context.attributes().flag("mixes_rows");

  Variables results;
  for (const onnx::Operand& operand : operands) {
    const Value& value = operand.value;
    const bool has_rows = rows.value && value.rank() > 0 && value.dim(0) == rows.value.dim(0);
    results.emplace_back(has_rows ? rows.with(value) : Variable{value}).onnx =
        std::make_shared<const Variable::OnnxOrigin>(operand, rows);
  }
  return results;
}

}  // namespace

void parse_onnx_part(const NetworkNode& node, onnx::Model& part) {
  if (!parse_message(part, bytes_of(node)) || part.graph().nodes_size() != 1)
    fail("the file is damaged: an ONNX node can't be read");
}

Variable translate_onnx(const TranslateContext& context) {
  std::shared_ptr<Translator::OnnxReading>& state = context.translator.onnx;
  if (!state) state = std::make_shared<Translator::OnnxReading>(context.translator.narrow_doubles);
  Values operands;
  for (const Variable& operand : context.operands) operands.push_back(operand.value);
  const std::string key(bytes_of(context.node));
  const auto [first, end] = state->imported.equal_range(key);
  auto found = std::find_if(first, end, [&](const auto& each) { return each.second.operands == operands; });
  if (found == end)
    found = state->imported.emplace(key, Translator::OnnxReading::Imported{operands, import_node(context, *state)});
  const Variables& results = found->second.results;
  const int64_t output = context.attributes().integer_or("output", 0);
  if (output < 0 || output >= std::ssize(results)) fail("it has no output {}", output);
  return results[output];
}

DType declared_dtype(const Variable& result) {
  const int32_t type = result.onnx ? result.onnx->operand.narrow_type : 0;
  return onnx::is_half_type(type) ? onnx::dtype_of(type) : result.value.dtype();
}

bool is_tensor(const Variable& variable) { return !onnx::is_list(variable.value); }

Value as_onnx_output(const Variable& result) {
  if (!is_tensor(result)) refuse("it is a sequence, which is not supported as an output");
  const onnx::Operand& operand = result.onnx->operand;
  return operand.is_unrounded ? onnx::rounded(result.value, *onnx::narrow_type(operand.narrow_type), false)
                              : result.value;
}

}  // namespace cntk
