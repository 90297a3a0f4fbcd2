// Evaluation, files and devices.
#include "api/devices.h"
#include "bindings.h"
#include "functions/computation.h"
#include "functions/files.h"
#include "interrupts.h"

namespace cntk::python {
namespace {

using functions::Batch;
using functions::Computation;
using functions::ForwardRecord;
using functions::FunctionPtr;
using functions::VariableList;

nb::list run(Computation& computation, const nb::list& given, ForwardRecord* record) {
  const std::vector<Batch> data = to_batches(given, to_session_input);
  std::vector<Batch> results;
  run_interruptibly([&] { results = computation.run(data, record); },
                    [&](bool cancelled) { computation.set_cancelled(cancelled); });
  return from_batches(std::move(results));
}

functions::UserFactory factory_of(const nb::callable& make) {
  return [make](const VariableList& operands, const std::string& name, const Attributes& saved) {
    return nb::cast<std::optional<FunctionPtr>>(make(operands, name, from_attributes(saved))).value_or(nullptr);
  };
}

nb::tuple to_pair(const functions::Loaded& loaded) { return nb::make_tuple(FunctionPtr(loaded.root), loaded.is_onnx); }

}  // namespace

void bind_computing(nb::module_& module) {
  using nb::arg;
  nb::class_<ForwardRecord>(module, "ForwardRecord").def(nb::init<>());
  nb::class_<Computation>(module, "Computation")
      .def("__init__",
           [](Computation* self, const FunctionPtr& function, VariableList outputs, VariableList roots,
              VariableList wrt, bool seeded, bool training, std::string device) {
             new (self) Computation({std::move(outputs),
                                     std::move(roots),
                                     std::move(wrt),
                                     seeded,
                                     training,
                                     std::move(device),
                                     {function, &function->calls}});
           })
      .def_prop_ro("arguments", [](const Computation& self) { return self.arguments(); })
      .def_prop_ro("compilations", &Computation::compilations)
      .def("run", &run, arg("data"), arg("record").none() = nb::none());

  module.def("save", [](const FunctionPtr& root, const std::string& path, const std::string& format) {
    using functions::FileFormat;
    return save(root, path,
                format == "ONNX"     ? FileFormat::onnx
                : format == "CNTKv2" ? FileFormat::cntk
                : format == "NATIVE" ? FileFormat::native
                                     : FileFormat::cntk_if_possible);
  });
  module.def("load", [](const std::string& path, const nb::callable& make) {
    return to_pair(functions::load(path, factory_of(make)));
  });
  module.def("load_bytes", [](const nb::bytes& bytes, const nb::callable& make) {
    return to_pair(functions::load_bytes({bytes.c_str(), bytes.size()}, factory_of(make)));
  });
  module.def("restore",
             [](const FunctionPtr& root, const std::string& path) { restore(root, functions::load(path).root); });

  module.def("gpu_count", &gpu_count);
  module.def("describe_device", [](const std::string& name) { return open_device(name)->name(); });
  module.def("set_thread_count", &functions::set_thread_count);
  module.def("set_precision", &functions::set_precision, arg("precision").none());
  module.def("precision", &functions::precision);
  module.def("thread_count", &functions::thread_count);
}

}  // namespace cntk::python
