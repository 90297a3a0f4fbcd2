// A UserFunction as a custom operation. The methods called here are those of cntk/ops/_user.py.
#include <algorithm>
#include <unordered_map>

#include "bindings.h"
#include "functions/cycles.h"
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

/// The functions and variables that can be reached only through one object. It runs no Python code, so the collector
/// may use it.
class Holdings {
 public:
  explicit Holdings(PyObject* owner) : owner_(owner), pending_{owner} {
    while (!pending_.empty()) {
      PyObject* object = pending_.back();
      pending_.pop_back();
      look_into(object);
    }
  }

  /// The references to the owner from anywhere else.
  Py_ssize_t outside_references() { return Py_REFCNT(owner_) - seen_[owner_]; }

  std::vector<functions::Function*> functions;  ///< once for each handle of one, or of its output
  std::vector<PyObject*> handles;               ///< those that are a function's

 private:
  static int visit(PyObject* object, void* holdings) {
    Holdings& self = *static_cast<Holdings*>(holdings);
    if (++self.seen_[object] == Py_REFCNT(object) && object != self.owner_) self.pending_.push_back(object);
    return 0;
  }

  void look_into(PyObject* object) {
    if (nb::isinstance<FunctionPtr>(object)) {
      if (!nb::inst_ready(object)) return;
      functions.push_back(nb::inst_ptr<FunctionPtr>(object)->get());
      handles.push_back(object);
    } else if (nb::isinstance<functions::VariablePtr>(object)) {
      if (nb::inst_ready(object) && (*nb::inst_ptr<functions::VariablePtr>(object))->owner != nullptr)
        functions.push_back((*nb::inst_ptr<functions::VariablePtr>(object))->owner);
    } else if (PyObject_GC_IsTracked(object) != 0) {
      reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object), Py_tp_traverse))(object, visit, this);
    }
  }

  PyObject* owner_;
  std::vector<PyObject*> pending_;
  std::unordered_map<PyObject*, Py_ssize_t> seen_;
};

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
  std::vector<functions::Function*> own_references() const override {
    const WithGil acquired;
    Holdings held(object().ptr());
    return held.outside_references() == 1 ? std::move(held.functions) : std::vector<functions::Function*>{};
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
  const auto* code = dynamic_cast<const PythonCode*>(held->user.get());
  if (code == nullptr || held->user.use_count() != 2) return 0;
  // The function has one reference, so one handle speaks for it: the only one that the object does not hold itself, or
  // else the first that it does.
  const Holdings own(code->object().ptr());
  const auto first =
      std::ranges::find(own.handles, held, [](PyObject* each) { return *nb::inst_ptr<FunctionPtr>(each); });
  const bool is_own = std::ranges::count(own.handles, function) != 0;
  if (references_left(*held, own.functions) == (is_own ? 0 : 1) && (!is_own || *first == function))
    Py_VISIT(code->object().ptr());
  return 0;
}

void bind_user_functions(nb::module_& module) {
  module.def("make_user_function", &make_user_function);
  module.def("infer_user_function", [](const FunctionPtr& function) { functions::infer_types({function}); });
  module.def("user_object", &user_object);
}

}  // namespace cntk::python
