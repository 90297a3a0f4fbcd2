#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "bindings.h"

namespace cntk::python {
namespace {

using functions::Batch;
using HostArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using GpuArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda>;
using Code = nb::dlpack::dtype_code;

struct ElementType {
  DType dtype;
  Code code;
};

constexpr auto kElementTypes = std::to_array<ElementType>({{DType::f32, Code::Float},
                                                           {DType::f64, Code::Float},
                                                           {DType::f16, Code::Float},
                                                           {DType::bf16, Code::Bfloat},
                                                           {DType::i64, Code::Int},
                                                           {DType::i32, Code::Int},
                                                           {DType::i16, Code::Int},
                                                           {DType::i8, Code::Int},
                                                           {DType::u64, Code::UInt},
                                                           {DType::u32, Code::UInt},
                                                           {DType::u16, Code::UInt},
                                                           {DType::u8, Code::UInt},
                                                           {DType::boolean, Code::Bool}});

nb::dlpack::dtype described(const ElementType& type) {
  return {static_cast<uint8_t>(type.code), static_cast<uint8_t>(8 * size_of(type.dtype)), 1};
}

template <class Array>
Tensor shared_with(const std::shared_ptr<Array>& held) {
  const auto* type = std::ranges::find(kElementTypes, held->dtype(), described);
  if (type == kElementTypes.end()) throw nb::type_error("the array's elements are not real numbers");
  auto* elements = static_cast<std::byte*>(const_cast<void*>(held->data()));
  return Tensor::over({held, elements}, type->dtype, {held->shape_ptr(), held->shape_ptr() + held->ndim()});
}

bool is_on_cuda_device(nb::handle data) {
  // Asking takes a good part of a small model's time, and NumPy's arrays are most of what comes.
  static nb::handle ndarray;
  if (!ndarray) ndarray = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  if (data.type().is(ndarray) || nb::isinstance<Batch>(data)) return false;
  return nb::hasattr(data, "__dlpack_device__") &&
         nb::cast<int>(data.attr("__dlpack_device__")()[0]) == nb::device::cuda::value;
}

/// A copy of an array in host memory, whatever its strides and byte order; or None.
nb::object contiguous(nb::handle array) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  const bool is_numpys = nb::isinstance(array, numpy.attr("ndarray"));
  if (!is_numpys && (!nb::hasattr(array, "__dlpack__") || is_on_cuda_device(array))) return nb::none();
  const nb::object own = is_numpys ? nb::borrow(array) : numpy.attr("from_dlpack")(array);
  return own.attr("astype")(own.attr("dtype").attr("newbyteorder")("="), "C");
}

Ints to_ints(nb::handle array) { return array.is_none() ? Ints{} : to_tensor(array).to_ints(); }

nb::object from_ints(const Ints& numbers) { return numbers.empty() ? nb::none() : to_array(Tensor::of(numbers)); }

Batch make_batch(nb::handle values, const Extents& shape, nb::handle sequence_starts, nb::handle row_starts,
                 nb::handle columns, Ints begins) {
  Batch batch{to_tensor(values), shape, to_ints(sequence_starts), to_ints(row_starts), to_ints(columns),
              std::move(begins)};
  const bool is_whole = batch.is_sparse() ? batch.row_starts[0] == 0 && std::ranges::is_sorted(batch.row_starts) &&
                                                batch.row_starts.back() <= std::ssize(batch.columns) &&
                                                batch.values.size() == std::ssize(batch.columns)
                                          : batch.values.size() == element_count(shape);
  if (!is_whole) fail("{} values don't make data of the shape {}", batch.values.size(), to_string(shape));
  return batch;
}

}  // namespace

Tensor to_tensor(nb::handle array) {
  const InCall call;
  const auto held = std::make_shared<HostArray>();
  if (!nb::try_cast(array, *held) && !nb::try_cast(contiguous(array), *held))
    throw nb::type_error(
        format("expected an array of numbers in host memory, found {}", nb::inst_name(array).c_str()).c_str());
  return shared_with(held);
}

nb::object to_array(const Tensor& tensor) {
  using Storage = std::shared_ptr<std::byte>;
  const nb::capsule owner(new Storage(tensor.storage()),
                          [](void* held) noexcept { delete static_cast<Storage*>(held); });
  const std::vector<size_t> shape(tensor.extents().begin(), tensor.extents().end());
  const ElementType& type = *std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::dtype);
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr, described(type)).cast();
}

Tensor copy_of(const Tensor& tensor, std::optional<DType> dtype) {
  return Tensor::copy_of(tensor.data(), tensor.dtype(), tensor.extents(), dtype.value_or(tensor.dtype()));
}

Batch to_batch(nb::handle data) {
  return nb::isinstance<Batch>(data) ? nb::cast<const Batch&>(data) : Batch::dense(to_tensor(data));
}

Batch to_session_input(nb::handle data) {
  if (!is_on_cuda_device(data)) return to_batch(data);
  // DLPack's number for CUDA's default stream, which the owner then makes wait for the values.
  constexpr int kDefaultStream = 1;
  const auto held = std::make_shared<GpuArray>();
  const nb::object capsule = data.attr("__dlpack__")(nb::arg("stream") = kDefaultStream);
  if (!nb::try_cast(capsule, *held, false)) throw nb::type_error("a tensor on a GPU must be contiguous");
  Batch batch = Batch::dense(shared_with(held));
  batch.on_gpu = true;
  return batch;
}

nb::object from_batch(Batch batch) {
  if (batch.is_sparse() || !batch.sequence_starts.empty()) return nb::cast(std::move(batch));
  return to_array(batch.values.reshaped(batch.shape));
}

std::vector<Batch> to_batches(const nb::list& data, Batch (*convert)(nb::handle)) {
  std::vector<Batch> batches;
  for (const nb::handle item : data) batches.push_back(convert(item));
  return batches;
}

nb::list from_batches(std::vector<Batch> batches) {
  nb::list converted;
  for (Batch& batch : batches) converted.append(from_batch(std::move(batch)));
  return converted;
}

void bind_arrays(nb::module_& module) {
  using nb::arg;
  nb::class_<Batch>(module, "Batch")
      .def(nb::new_(&make_batch), arg("values"), arg("shape"), arg("sequence_starts") = nb::none(),
           arg("row_starts") = nb::none(), arg("columns") = nb::none(), arg("begins") = Ints{})
      .def_prop_ro(
          "values",
          [](const Batch& self) { return to_array(self.is_sparse() ? self.values : self.values.reshaped(self.shape)); })
      .def_prop_ro("shape", [](const Batch& self) { return nb::tuple(nb::cast(self.shape)); })
      .def_prop_ro("sequence_starts", [](const Batch& self) { return from_ints(self.sequence_starts); })
      .def_prop_ro("row_starts", [](const Batch& self) { return from_ints(self.row_starts); })
      .def_prop_ro("columns", [](const Batch& self) { return to_array(Tensor::of(self.columns)); })
      .def_prop_ro("is_sparse", &Batch::is_sparse)
      .def_ro("begins", &Batch::begins);
  module.def("fitted", [](nb::handle data, const functions::VariablePtr& variable) {
    Batch batch = to_batch(data);
    fit(batch, *variable);
    return batch;
  });
}

}  // namespace cntk::python
