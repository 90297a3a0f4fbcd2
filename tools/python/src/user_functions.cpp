// A UserFunction as a custom operation. The methods called here are those of cntk/ops/_user.py.
#include "bindings.h"
#include "functions/shape_inference.h"
#include "operations/user_operation.h"

namespace cntk::python {
namespace {

using functions::FunctionPtr;
using functions::VariableList;

/// Any thread may drop the result.
std::shared_ptr<PyObject> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const WithGil acquired;
            Py_DECREF(held);
          }};
}

class PythonCode final : public operations::UserOperation {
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
    function_ = target;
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

 private:
  static Tensors tensors_of(nb::handle given) {
    Tensors all;
    for (const nb::handle data : given)
      all.push_back(data.is_none() ? std::nullopt : std::optional(copy_of(to_batch(data).values)));
    return all;
  }

  State run_forward(Batches operands, bool for_gradient, Tensors& results) const override {
    const WithGil acquired;
    const nb::object reply = object().attr("_run_forward")(from_batches(std::move(operands)), for_gradient);
    results = tensors_of(nb::object(reply[1]));
    return share(reply[0]);
  }

  Tensors run_backward(const State& state, Batches gradients, const std::vector<bool>& wanted) const override {
    const WithGil acquired;
    return tensors_of(object().attr("_run_backward")(nb::handle(static_cast<PyObject*>(state.get())),
                                                     from_batches(std::move(gradients)), wanted));
  }

  std::shared_ptr<PyObject> object_;
};

FunctionPtr make_user_function(nb::object object, VariableList operands, const nb::dict& attributes,
                               const std::string& name) {
  return PythonCode::function_of(std::make_shared<PythonCode>(std::move(object)), std::move(operands),
                                 to_attributes(attributes), name);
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
