#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "functions/batch.h"
#include "functions/function.h"
#include "gil.h"
#include "text.h"

// Python holds the pointers themselves, so that a graph does not hold their wrappers and can be freed without the GIL.
NB_MAKE_OPAQUE(cntk::functions::VariablePtr)
NB_MAKE_OPAQUE(cntk::functions::FunctionPtr)

namespace cntk::python {

namespace nb = nanobind;
using Unlocked = nb::call_guard<WithoutGil>;

/// From a NumPy array or any DLPack tensor in host memory. It shares the elements if they are contiguous.
Tensor to_tensor(nb::handle array);
/// A NumPy array that shares the elements.
nb::object to_array(const Tensor& tensor);
/// For handing over what the other side may go on to change.
Tensor copy_of(const Tensor& tensor, std::optional<DType> dtype = {});
/// From a Batch or an array.
functions::Batch to_batch(nb::handle data);
/// For a Session: as to_batch(), or from a contiguous DLPack tensor on a CUDA device, which it shares.
functions::Batch to_session_input(nb::handle data);
/// An array, unless the batch has sequences or is sparse.
nb::object from_batch(functions::Batch batch);
std::vector<functions::Batch> to_batches(const nb::list& data, functions::Batch (*convert)(nb::handle) = to_batch);
nb::list from_batches(std::vector<functions::Batch> batches);

/// From a dictionary of whole numbers, reals, texts, lists of whole numbers, and arrays.
Attributes to_attributes(const nb::dict& entries);
nb::dict from_attributes(const Attributes& attributes);

/// Lets Python's collector see that a function holds the object that defines it.
int visit_user_object(PyObject* function, visitproc visit, void* arg);

void bind_arrays(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_computing(nb::module_& module);
void bind_user_functions(nb::module_& module);
void bind_inference(nb::module_& parent);
void bind_streaming(nb::module_& parent);
void bind_training(nb::module_& parent);
void bind_reading(nb::module_& module);

}  // namespace cntk::python
