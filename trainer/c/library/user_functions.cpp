// Functions whose code is a callback. The methods called here are those of CNTKLibrary.h's detail/function.h.
#include "base/system.h"
#include "base/text.h"
#include "functions/shape_inference.h"
#include "library.h"
#include "operations/user_operation.h"

namespace cntk::library {
namespace {

/// The function keeps the caller's object alive, so that can refer to the function only like this.
using WeakFunction = std::weak_ptr<functions::Function>;

class CallbackOperation final : public operations::UserOperation {
 public:
  explicit CallbackOperation(Datum code) : code_(std::move(code)) {}

  VariableList infer() override { return code_.call("InferOutputs").variables(); }
  FunctionPtr clone(const VariableList& operands) override {
    return root_of(code_.call("Clone", {{"operands", operands}}));
  }
  void move_to(const FunctionPtr& function) override {
    function_ = function;
    code_.call("MoveTo", {{"function", std::make_shared<WeakFunction>(function)}});
  }
  Attributes saved() override {
    const Datum reply = code_.call("Serialize");
    return {{"what", "the user-defined function " + quote(reply["opName"].text())},
            {"op_name", reply["opName"].text()},
            {"dictionary", encode(reply["state"])}};
  }

 private:
  static Datum values_of(Batches batches, const VariableList& variables) {
    std::vector<Datum> all;
    for (Batch& batch : batches) all.push_back(value_of(std::move(batch), *variables[all.size()]));
    return all;
  }

  static Tensors tensors_of(const Datum& values) {
    Tensors all;
    for (const Datum& value : values.items)
      all.push_back(value.is_given() ? std::optional(value.batch().values) : std::nullopt);
    return all;
  }

  State run_forward(Batches operands, bool for_gradient, Tensors& results) const override {
    const Datum reply = code_.call(
        "Forward",
        {{"values", values_of(std::move(operands), FunctionPtr(function_)->operands)}, {"retainsState", for_gradient}});
    results = tensors_of(reply["values"]);
    return std::make_shared<Datum>(reply["state"]);
  }

  Tensors run_backward(const State& state, Batches gradients, const std::vector<bool>& wanted) const override {
    return tensors_of(
        static_cast<const Datum*>(state.get())
            ->call("Backward", {{"gradients", values_of(std::move(gradients), FunctionPtr(function_)->outputs())},
                                {"wanted", wanted}}));
  }

  Datum code_;
};

Datum create(const Datum& a) {
  const auto code = std::make_shared<CallbackOperation>(a["code"]);
  const FunctionPtr function = operations::UserOperation::function_of(
      code, a["operands"].variables(), {{"op_name", a["opName"].text()}}, a["name"].text());
  code->move_to(function);
  functions::infer_types({function});
  return view_of(function, false);
}

Datum find(const Datum& a) {
  const FunctionPtr function = a["function"].object<WeakFunction>()->lock();
  return function ? view_of(function, false) : Datum();
}

Datum factory_address(const Datum& a) {
  return static_cast<int64_t>(
      reinterpret_cast<intptr_t>(Library(a["module"].text() + kLibraryExtension).find(a["factory"].text().c_str())));
}

}  // namespace

functions::UserFactory user_factory(const Datum& callback) {
  if (!callback.is_given()) return {};
  return [callback](const VariableList& operands, const std::string& name, const Attributes& saved) {
    // CNTK's own files have the entries of the state among the rest.
    const Datum state = saved.has("dictionary") ? decode(saved.text("dictionary")) : dictionary_of(saved);
    const Datum made = callback.call("Create", {{"opName", saved.text_or("op_name", saved.text_or("op", ""))},
                                                {"operands", operands},
                                                {"name", name},
                                                {"state", state}});
    if (made.is_given() && !root_of(made)->user)
      fail("what was made for {} is not a user-defined function", quote(name));
    return made.is_given() ? root_of(made) : nullptr;
  };
}

Table user_function_entries() {
  return {{"UserFunction.Create", create}, {"UserFunction.Find", find}, {"UserFunction.Factory", factory_address}};
}

}  // namespace cntk::library
