// A UserFunction as a custom operation. The methods called here are those of cntk/ops/_user.py.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "bindings.h"
#include "functions/shape_inference.h"
#include "ops/custom.h"

namespace cntk::python {
namespace {

using functions::Batch;
using functions::DynamicAxes;
using functions::FunctionPtr;
using functions::Variable;
using functions::VariableList;

/// Any thread may drop the result.
std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const WithGil acquired;
            Py_DECREF(held);
          }};
}

/// Inside a recurrence, each frame is shown as a sequence of its own.
nb::object copy_for_python(const CustomTensor& tensor, const Variable& variable) {
  Batch batch = Batch::copy_of({tensor.dtype, tensor.values, tensor.extents, tensor.offsets});
  if (tensor.layout == Layout::batch && variable.type.axes.value_or(DynamicAxes{}).count() == 2) {
    batch.sequence_starts.resize(tensor.extents[0] + 1);
    std::iota(batch.sequence_starts.begin(), batch.sequence_starts.end(), 0);
  }
  return from_batch(std::move(batch));
}

nb::list copies_for_python(CustomTensors tensors, const VariableList& variables) {
  nb::list copies;
  for (size_t i = 0; i < tensors.size(); ++i) copies.append(copy_for_python(tensors[i], *variables[i]));
  return copies;
}

/// None leaves a tensor as it is.
void fill_from_python(CustomTensors tensors, nb::handle given, const VariableList& variables) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const nb::object data = given[i];
    if (data.is_none()) continue;
    const Tensor values = to_batch(data).values.converted(tensors[i].dtype);
    if (values.size() != element_count(tensors[i].extents)) {
      fail("a user-defined function gave {} numbers for {}, which here has the shape {}", values.size(),
           variables[i]->shown(), to_string(tensors[i].extents));
    }
    if (values.size() > 0) std::memcpy(tensors[i].values, values.data(), values.bytes());
  }
}

/// An open size of a result is that of the first operand that leaves the same axis open, or else has it.
Dim open_size(const VariableList& variables, std::span<const CustomOperand> operands, size_t from_end) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const Ints declared = variables[i]->type.shape.value_or(Ints{});
    if (from_end <= declared.size() && declared[declared.size() - from_end] < 0)
      return operands[i].sample.at(declared.size() - from_end);
  }
  for (const CustomOperand& operand : operands) {
    if (from_end <= operand.sample.size()) return operand.sample[operand.sample.size() - from_end];
  }
  refuse("an output has a free size along an axis that no operand has");
}

class PythonCode final : public functions::UserCode, public CustomOperation {
 public:
  explicit PythonCode(nb::object object) : object_(share(std::move(object))) {}

  nb::handle object() const { return object_.get(); }

  VariableList infer() override {
    const WithGil acquired;
    return nb::cast<VariableList>(object().attr("_infer")());
  }
  FunctionPtr clone(const VariableList& operands) override {
    const WithGil acquired;
    return nb::cast<FunctionPtr>(object().attr("_clone")(operands));
  }
  void move_to(const FunctionPtr& target) override {
    const WithGil acquired;
    function = target;
    object().attr("_handle") = nb::cast(FunctionPtr(target));
  }
  int own_references() const override {
    const WithGil acquired;
    if (Py_REFCNT(object().ptr()) != 1) return 0;
    const nb::object handle = nb::getattr(object(), "_handle", nb::none());
    return !handle.is_none() && Py_REFCNT(handle.ptr()) == 2 ? 1 : 0;
  }
  Attributes saved() override {
    const WithGil acquired;
    return to_attributes(nb::cast<nb::dict>(object().attr("_saved")()));
  }

  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const override {
    const FunctionPtr owner(function);
    std::vector<CustomResult> results;
    for (const Variable& output : owner->results) {
      if (!output.type.shape || !output.type.axes) fail("the type of {} is not known", output.shown());
      const Ints shape = output.type.shape.value_or(Ints{});
      CustomResult& result = results.emplace_back();
      for (const int64_t size : shape) {
        const size_t from_end = shape.size() - result.sample.size();
        result.sample.push_back(size >= 0 ? Dim(size) : open_size(owner->operands, operands, from_end));
      }
      find_rows(output.type.axes.value_or(DynamicAxes{}), owner->operands, result);
    }
    return results;
  }

  State forward(CustomTensors operands, CustomTensors results, bool for_gradient) const override {
    const WithGil acquired;
    const FunctionPtr owner(function);
    const nb::object reply = object().attr("_run_forward")(copies_for_python(operands, owner->operands), for_gradient);
    fill_from_python(results, nb::object(reply[1]), owner->outputs());
    return share(reply[0]);
  }

  void backward(const State& state, CustomTensors /*operands*/, CustomTensors /*results*/,
                CustomTensors result_gradients, CustomTensors operand_gradients) const override {
    const WithGil acquired;
    const FunctionPtr owner(function);
    nb::list wanted;
    for (const CustomTensor& gradient : operand_gradients) wanted.append(gradient.values != nullptr);
    const nb::object reply = object().attr("_run_backward")(
        nb::handle(static_cast<PyObject*>(state.get())), copies_for_python(result_gradients, owner->outputs()), wanted);
    fill_from_python(operand_gradients, reply, owner->operands);
  }

  std::weak_ptr<functions::Function> function;

 private:
  static void find_rows(const DynamicAxes& axes, const VariableList& operands, CustomResult& result) {
    result.rows_of = CustomResult::kNoRows;
    if (axes.count() == 0) return;
    auto source = std::ranges::find_if(operands, [&](const auto& operand) { return operand->type.axes == axes; });
    result.per_sequence = source == operands.end() && axes.count() == 1;
    if (result.per_sequence)
      source = std::ranges::find_if(operands, [](const auto& operand) { return operand->type.axes != DynamicAxes{}; });
    if (source == operands.end()) refuse("an output has dynamic axes that no operand has");
    result.rows_of = static_cast<int>(source - operands.begin());
  }

  std::shared_ptr<PyObject> object_;
};

FunctionPtr make_user_function(nb::object object, VariableList operands, const nb::dict& attributes,
                               const std::string& name) {
  const auto code = std::make_shared<PythonCode>(std::move(object));
  auto function = std::make_shared<functions::Function>(
      "Foreign", std::move(operands), to_attributes(attributes).with("code", CustomOperationPtr(code)), name,
      functions::new_uid("UserDefinedFunction"));
  function->user = code;
  code->function = function;
  return function;
}

nb::object user_object(const FunctionPtr& function) {
  const auto* code = dynamic_cast<const PythonCode*>(function->user.get());
  return code == nullptr ? nb::none() : nb::borrow(code->object());
}

}  // namespace

int visit_user_object(PyObject* function, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(function));
  if (!nb::inst_ready(function)) return 0;
  // The function has the code twice: as its user, and as an attribute. Anything more is a holder that Python can't see.
  const FunctionPtr& held = *nb::inst_ptr<FunctionPtr>(function);
  if (held.use_count() != 1 || held->user.use_count() != 2) return 0;
  if (const auto* code = dynamic_cast<const PythonCode*>(held->user.get())) Py_VISIT(code->object().ptr());
  return 0;
}

void bind_user_functions(nb::module_& module) {
  module.def("make_user_function", &make_user_function);
  module.def("infer_user_function", [](const FunctionPtr& function) { functions::infer_types({function}); });
  module.def("user_object", &user_object);
}

}  // namespace cntk::python
