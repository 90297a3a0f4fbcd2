#include "formats/cntk/translate_graph.h"

#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

namespace cntk {

Variable translate_graph(const Site& site) {
  const Graph& graph = site.attributes().graph("graph");
  const Variable& leader = leader_of(site.operands);
  const bool takes_rows = site.attributes().flag("takes_rows");
  if (!takes_rows && leader.lead() != 0) fail("this model takes whole tensors, without dynamic axes");
  site.translator.mixes_sequences |= !takes_rows;

  // The inputs, and then the result.
  Values values = graph.inputs;
  values.push_back(graph.outputs.at(site.attributes().integer_or("output", 0)));
  Values operands;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Value& operand = operands.emplace_back(takes_rows ? site[i].on_axes_of(leader).rows() : site[i].value);
    if (operand.rank() != values[i].rank())
      fail("operand {} must be {}, not {}", i + 1, to_string(values[i].shape()), to_string(operand.shape()));
    for (int axis = 0; axis < operand.rank(); ++axis) {
      const Dim size = values[i].dim(axis);
      if (size.is_symbol() && size == graph.inputs[i].dim(axis) && size != operand.dim(axis))
        values = substitute(values, {}, size.to_string(), operand.dim(axis));
    }
  }
  ValueMap<Value> replacements;
  for (size_t i = 0; i < operands.size(); ++i)
    replacements[values[i]] = reshape(cast(operands[i], values[i].dtype()), values[i].shape());
  const Value result = cast(substitute({values.back()}, std::move(replacements))[0], leader.value.dtype());
  return takes_rows ? leader.with_rows(result) : Variable{result};
}

}  // namespace cntk
