// Operations along the sequence axis.
#include "operations/term.h"

namespace cntk::operations {
namespace {

constexpr const char* kScale = "newSequenceAxisLengthScalingFactor";
constexpr const char* kMore = "newSequenceAxisLengthAdditiveFactor";

Operation delay(const std::string& operation) {
  return [operation](Call x) {
    if (x.operands.size() == 1) x.operands.emplace_back(0);
    return x.primitive(operation);
  };
}

/// 1 for the first `count` frames, or the last `-count`; 0 for the rest.
Term near_edge(const Term& x, int64_t count) {
  return op(count > 0 ? "PastValue" : "FutureValue", {op("ReconcileDynamicAxes", {0, x}), 1},
            {{"offset", std::abs(count)}});
}

/// `length` may promise that a sequence of n frames leaves kScale * n + kMore.
Term rows_where(const Term& x, const Term& condition, Attributes length) {
  if (length.integer_or(kScale, 1) == 0 && length.integer(kMore) == 1)
    length.set("newDynamicAxes", Ints{special_axis::kBatch});
  return primitive("PackedIndex", {x, primitive("Where", {condition}, length)});
}

FunctionPtr slice(const Call& call, int64_t begin, int64_t end) {
  if (begin == 0 && end == 0) return op("Alias", call.operands, {}, call.name);
  const bool has_fixed_length = (begin < 0) == (end <= 0);
  const Attributes length{{kScale, has_fixed_length ? 0 : end <= 0 ? 1 : -1}, {kMore, end - begin}};
  return Call{call.operands, {}, call.name}.block("Sequence::Slice", [&](const Call& x) {
    Terms conditions;
    if (begin != 0) conditions.push_back(begin < 0 ? near_edge(x[0], begin) : 1 - near_edge(x[0], begin));
    if (end != 0) conditions.push_back(end > 0 ? near_edge(x[0], end) : 1 - near_edge(x[0], end));
    const Term chosen = conditions.size() == 1 ? conditions[0] : conditions[0] * conditions[1];
    return primitive("GatherPacked", {x[0], rows_where(x[0], chosen, length)});
  });
}

Operation reduction(const std::string& kind) {
  return as_block("Sequence::ReduceElements", [kind](const Call& x) {
    return primitive("ReduceElements", {x[0]}, {{"axisVec", Ints{special_axis::kSequence}}, {"reductionOpName", kind}});
  });
}

Term softmax(const Call& x) {
  const auto over_frames = [&](const std::string& operation, const Term& values) {
    return op("Sequence::BroadcastAs", {op(operation, {values}), x[0]});
  };
  const Term powers = op("Exp", {x[0] - over_frames("Sequence::ReduceMax", x[0])});
  return powers / over_frames("Sequence::ReduceSum", powers);
}

}  // namespace

Table sequence_operations() {
  const auto block = [](const std::string& name, const std::function<Term(const Call&)>& formula) {
    return Table::value_type(name, as_block(name, formula));
  };
  return {
      {"PastValue", delay("PastValue")},
      {"FutureValue", delay("FutureValue")},
      block("Sequence::IsFirst", [](const Call& x) { return near_edge(x[0], 1); }),
      block("Sequence::IsLast", [](const Call& x) { return near_edge(x[0], -1); }),
      block("Sequence::BroadcastAs", [](const Call& x) { return op("ReconcileDynamicAxes", x.operands); }),
      block("Sequence::Gather",
            [](const Call& x) { return primitive("GatherPacked", {x[0], rows_where(x[0], x[1], x.settings)}); }),
      block("Sequence::Scatter",
            [](const Call& x) { return primitive("ScatterPacked", {x[0], rows_where(x[1], x[1], x.settings), x[1]}); }),
      block("Sequence::Softmax", softmax),
      {"Sequence::Slice",
       [](const Call& x) { return slice(x, x.settings.integer("beginIndex"), x.settings.integer("endIndex")); }},
      {"Sequence::First", [](const Call& x) { return slice(x, 0, 1); }},
      {"Sequence::Last", [](const Call& x) { return slice(x, -1, 0); }},
      {"Sequence::ReduceSum", reduction("Sum")},
      {"Sequence::ReduceMax", reduction("Max")},
      {"Sequence::Where", as_primitive("Where")},
      {"Sequence::Unpack", as_primitive("UnpackSequence")}};
}

}  // namespace cntk::operations
