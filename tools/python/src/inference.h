#pragma once

#include <nanobind/nanobind.h>

namespace cntk::python {

/// The submodule on which cntk.onnxruntime stands.
void bind_inference(nanobind::module_& parent);

}  // namespace cntk::python
