// Operations that combine the elements along some axes, or compare them.
#include <algorithm>

#include "operations/term.h"

namespace cntk::operations {
namespace {

FunctionPtr reduced(const std::string& kind, const Term& x, const Ints& axes, bool keeps_axes,
                    const std::string& name) {
  if (axes.empty()) fail("there are no axes to reduce");
  const auto is_all = [](int64_t axis) { return axis == special_axis::kAllStatic || axis == special_axis::kAll; };
  return primitive("ReduceElements", {x},
                   {{"axisVec", axes},
                    {"reductionOpName", kind},
                    {"reductionKeepDimensions", keeps_axes && std::ranges::none_of(axes, is_all)}},
                   name);
}

FunctionPtr along_axes(const std::string& kind, const Term& x, const Attributes& settings,
                       const std::string& name = {}) {
  const Ints axes = settings.has("axis") ? Ints{settings.integer("axis")} : settings.ints("axisVec");
  return reduced(kind, x, axes, settings.integer_or("reductionKeepDimensions", 1) != 0, name);
}

Operation reduction(const std::string& kind) {
  return [kind](const Call& x) { return along_axes(kind, x[0], x.settings, x.name); };
}

FunctionPtr softmax(const Call& call) {
  const int64_t axis = call.settings.integer_or("axis", special_axis::kAllStatic);
  if (axis == special_axis::kAllStatic) return primitive("Softmax", call.operands, {}, call.name);
  return call.block("Softmax", [&](const Call& x) {
    const Term powers = op("Exp", {x[0] - reduce("Max", x[0], {axis})});
    return powers / reduce("Sum", powers, {axis});
  });
}

Term log_softmax(const Call& x) {
  const Ints axes{x.settings.integer_or("axis", 0)};
  const Term shifted = x[0] - reduce("Max", x[0], axes);
  return shifted - op("Log", {reduce("Sum", op("Exp", {shifted}), axes)});
}

FunctionPtr top_k(const Call& call) {
  const int64_t axis = call.settings.integer_or("axis", 0);
  const Attributes along_first = call.settings.with("axis", 0);
  if (axis == 0) return primitive("TopK", call.operands, along_first, call.name);
  return call.block_of_several("TopK", [&](const Call& x) {
    const VariableList found = primitive("TopK", {swap_axes(x[0], axis, 0)}, along_first)->outputs();
    return op("Combine", {swap_axes(found[0], axis, 0), swap_axes(found[1], axis, 0)});
  });
}

}  // namespace

Term reduce(const std::string& kind, const Term& x, const Ints& axes, bool keeps_axes) {
  return reduced(kind, x, axes, keeps_axes, {});
}

Table reduction_operations() {
  const auto sum_of_squares = [](const Call& x) { return along_axes("Sum", x[0] * x[0], x.settings); };
  Table all{{"ReduceL1",
             as_block("ReduceL1", [](const Call& x) { return along_axes("Sum", op("Abs", {x[0]}), x.settings); })},
            {"ReduceL2", as_block("ReduceL2", [=](const Call& x) { return op("Sqrt", {sum_of_squares(x)}); })},
            {"ReduceSumSquare", as_block("ReduceSumSquare", sum_of_squares)},
            {"Argmax", reduction("Argmax")},
            {"Argmin", reduction("Argmin")},
            {"Softmax", softmax},
            {"LogSoftmax", as_block("LogSoftmax", log_softmax)},
            {"Hardmax", as_primitive("Hardmax")},
            {"TopK", top_k}};
  for (const std::string kind : {"Sum", "LogSum", "Mean", "Max", "Min", "Prod"}) all["Reduce" + kind] = reduction(kind);
  return all;
}

}  // namespace cntk::operations
