#include "base/error.h"
#include "base/output.h"
#include "base/version.h"
#include "bindings.h"
#include "interrupts.h"

namespace {

/// Unlike nanobind's own translator, it takes a message that quotes bytes which are not UTF-8.
void raise_in_python(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const cntk::Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(type), nanobind::cast(std::string(error.what())).ptr());
  }
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param,modernize-avoid-c-arrays): the macro's own
NB_MODULE(_native, module) {
  namespace nb = nanobind;
  // Scripts keep their graphs in globals, which Python need not free when it exits.
  nb::set_leak_warnings(false);
  // CNTK raised either of these for bad input, and scripts catch one or the other.
  const nb::exception<cntk::Error> error(module, "Error",
                                         nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError)));
  nb::register_exception_translator(&raise_in_python, error.ptr());
  module.def("version", [] { return std::string(cntk::version()); });
  module.def("write_file", [](const std::string& path, const nb::bytes& bytes) {
    cntk::write_file(path, {bytes.c_str(), bytes.size()});
  });
  cntk::python::note_main_thread();
  cntk::python::watch_exit_and_fork();
  cntk::python::bind_arrays(module);
  cntk::python::bind_graphs(module);
  cntk::python::bind_computing(module);
  cntk::python::bind_user_functions(module);
  cntk::python::bind_inference(module);
  cntk::python::bind_streaming(module);
  cntk::python::bind_training(module);
}
