#include <array>

#include "bindings.h"
#include "functions/cycles.h"
#include "operations/operations.h"

namespace cntk::python {
namespace {

using functions::FunctionPtr;
using functions::Substitutions;
using functions::VariableList;
using functions::VariablePtr;
using Kind = functions::Variable::Kind;
/// Whether there is a batch axis, and the name of any sequence axis.
using AxisPair = std::pair<bool, std::string>;

Attribute to_attribute(nb::handle value) {
  if (nb::isinstance<nb::int_>(value)) return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(value.ptr()));
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (nb::isinstance<nb::list>(value)) return nb::cast<Ints>(value);
  return copy_of(to_tensor(value));
}

/// It may wait for a trainer's step, which may need the GIL.
Tensor copy_of_value(const functions::Variable& variable) {
  const WithoutGil released;
  const DType dtype = variable.type.dtype.value_or(DType::f32);
  return copy_of(variable.value(), dtype == DType::bf16 ? DType::f32 : dtype);
}

VariablePtr make_variable(Kind kind, std::optional<Ints> shape, std::optional<DType> dtype,
                          const std::optional<AxisPair>& axes, bool sparse, bool needs_gradient,
                          const std::string& name) {
  functions::VariableType type{std::move(shape), dtype, std::nullopt, sparse, needs_gradient};
  if (axes) type.axes = {axes->first, axes->second};
  if (kind == Kind::input) return make_input(type, name);
  return kind == Kind::placeholder ? make_placeholder(type, name)
                                   : std::make_shared<functions::Variable>(kind, type, name);
}

void bind_variables(nb::module_& module) {
  using nb::arg;
  nb::enum_<DType> types(module, "DType");
  constexpr std::array kNames{"f32", "f64",     "f16", "bf16", "i64", "i32", "i8",
                              "u8",  "boolean", "i16", "u16",  "u32", "u64"};
  static_assert(kNames.size() == static_cast<size_t>(kLastDType) + 1);
  for (size_t i = 0; i < kNames.size(); ++i) types.value(kNames[i], static_cast<DType>(i));
  nb::enum_<Kind>(module, "Kind")
      .value("input", Kind::input)
      .value("output", Kind::output)
      .value("parameter", Kind::parameter)
      .value("constant", Kind::constant)
      .value("placeholder", Kind::placeholder);
  nb::class_<VariablePtr>(module, "Variable")
      .def_prop_ro("id", [](const VariablePtr& self) { return reinterpret_cast<uintptr_t>(self.get()); })
      .def_prop_ro("kind", [](const VariablePtr& self) { return self->kind; })
      .def_prop_ro("name", [](const VariablePtr& self) { return self->name; })
      .def_prop_ro("uid", [](const VariablePtr& self) { return self->uid; })
      .def_prop_ro("shape", [](const VariablePtr& self) { return self->type.shape; })
      .def_prop_ro("dtype", [](const VariablePtr& self) { return self->type.dtype; })
      .def_prop_ro("is_sparse", [](const VariablePtr& self) { return self->type.sparse; })
      .def_prop_ro("needs_gradient", [](const VariablePtr& self) { return self->type.needs_gradient; })
      .def_prop_ro("axes",
                   [](const VariablePtr& self) {
                     const auto& axes = self->type.axes;
                     return axes ? std::optional(AxisPair(axes->batch, axes->sequence)) : std::nullopt;
                   })
      .def_prop_ro("owner",
                   [](const VariablePtr& self) {
                     return self->owner == nullptr ? std::nullopt : std::optional(self->owner->shared_from_this());
                   })
      .def("value", [](const VariablePtr& self) { return to_array(copy_of_value(*self)); })
      .def("set_value", [](const VariablePtr& self, nb::handle array) {
        self->set_value(copy_of(to_tensor(array), self->type.dtype.value_or(DType::f32)));
      });

  module.def("make_variable", &make_variable, arg("kind"), arg("shape").none(), arg("dtype").none(), arg("axes").none(),
             arg("sparse"), arg("needs_gradient"), arg("name"));
  module.def("make_leaf", [](Kind kind, nb::handle array, DType dtype, const std::string& name) {
    return make_leaf(kind, copy_of(to_tensor(array), dtype), name);
  });
  nb::class_<Initializer>(module, "Initializer")
      .def(nb::init<std::string, double, int64_t, int64_t, std::optional<uint64_t>>(), arg("kind"), arg("value"),
           arg("filter_rank"), arg("output_rank"), arg("seed").none());
  module.def(
      "make_initialized",
      [](Kind kind, const Ints& shape, std::optional<DType> dtype, const Initializer& initializer,
         const std::string& name) { return make_leaf(kind, shape, dtype, initializer, name); },
      arg("kind"), arg("shape"), arg("dtype").none(), arg("initializer"), arg("name"));
  module.def("next_seed", &functions::next_seed);
  module.def("reset_seeds", &functions::reset_seeds);
}

void bind_functions(nb::module_& module) {
  nb::enum_<functions::CloneMethod>(module, "CloneMethod")
      .value("share", functions::CloneMethod::share)
      .value("clone", functions::CloneMethod::clone)
      .value("freeze", functions::CloneMethod::freeze);
  static const std::array<PyType_Slot, 2> slots{{{Py_tp_traverse, reinterpret_cast<void*>(&visit_user_object)}, {}}};
  nb::class_<FunctionPtr>(module, "Function", nb::type_slots(slots.data()))
      .def_prop_ro("id", [](const FunctionPtr& self) { return reinterpret_cast<uintptr_t>(self.get()); })
      .def_prop_ro("operation", [](const FunctionPtr& self) { return self->operation; })
      .def_prop_ro("uid", [](const FunctionPtr& self) { return self->uid; })
      .def_prop_rw(
          "name", [](const FunctionPtr& self) { return self->name; },
          [](const FunctionPtr& self, const std::string& name) { self->set_name(name); })
      .def_prop_ro("attributes", [](const FunctionPtr& self) { return from_attributes(self->attributes); })
      .def_prop_ro("operands", [](const FunctionPtr& self) { return self->operands; })
      .def_prop_ro("outputs", [](const FunctionPtr& self) { return self->outputs(); })
      .def_prop_ro("formals", [](const FunctionPtr& self) { return self->formals; })
      .def_prop_ro("body",
                   [](const FunctionPtr& self) { return self->body ? std::optional(self->body) : std::nullopt; })
      .def("inputs", [](const FunctionPtr& self, bool python_order) { return self->inputs(python_order); })
      .def("leaves", [](const FunctionPtr& self, bool order) { return leaves_behind(self->outputs(), order); })
      .def("set_attribute", [](const FunctionPtr& self, const std::string& key,
                               nb::handle value) { self->set_attribute(key, to_attribute(value)); })
      .def("clone", &functions::clone)
      .def("replace_placeholders", &functions::replace_placeholders);
  module.def("make_function", [](const std::string& operation, VariableList operands, const nb::dict& attributes,
                                 const std::string& name) {
    return make_function(operation, std::move(operands), to_attributes(attributes), name);
  });
  module.def_submodule("operations")
      .def("apply",
           [](const std::string& operation, VariableList operands, const nb::dict& settings, const std::string& name) {
             return operations::apply(operation, std::move(operands), to_attributes(settings), name);
           });
  module.def("make_block", [](FunctionPtr body, const Substitutions& arguments, const std::string& operation,
                              const nb::dict& attributes, const std::string& name) {
    return make_block(std::move(body), arguments, operation, name, to_attributes(attributes));
  });
  module.def("free_unused_cycles", &functions::free_unused_cycles);
}

}  // namespace

Attributes to_attributes(const nb::dict& entries) {
  Attributes attributes;
  for (const auto [key, value] : entries) attributes.set(nb::cast<std::string>(key), to_attribute(value));
  return attributes;
}

nb::dict from_attributes(const Attributes& attributes) {
  nb::dict entries;
  for (const auto& [key, value] : attributes.entries()) {
    if (key == "onnx") continue;
    if (const auto* integer = std::get_if<int64_t>(&value)) entries[key.c_str()] = *integer;
    if (const auto* real = std::get_if<double>(&value)) entries[key.c_str()] = *real;
    if (const auto* text = std::get_if<std::string>(&value)) entries[key.c_str()] = *text;
    if (const auto* list = std::get_if<Ints>(&value)) entries[key.c_str()] = *list;
    if (const auto* array = std::get_if<Tensor>(&value)) entries[key.c_str()] = to_array(copy_of(*array));
  }
  return entries;
}

void bind_graphs(nb::module_& module) {
  bind_variables(module);
  bind_functions(module);
}

}  // namespace cntk::python
