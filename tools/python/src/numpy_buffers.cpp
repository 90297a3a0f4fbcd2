#include "numpy_buffers.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "gil.h"

namespace cntk::python {
namespace {

namespace nb = nanobind;

/// The letters of Python's struct module.
constexpr auto kLetters = std::to_array<std::pair<char, DType>>({{'f', DType::f32},
                                                                 {'l', sizeof(long) == 8 ? DType::i64 : DType::i32},
                                                                 {'q', DType::i64},
                                                                 {'i', DType::i32},
                                                                 {'d', DType::f64},
                                                                 {'e', DType::f16},
                                                                 {'?', DType::boolean},
                                                                 {'B', DType::u8},
                                                                 {'b', DType::i8},
                                                                 {'h', DType::i16},
                                                                 {'H', DType::u16},
                                                                 {'I', DType::u32},
                                                                 {'L', sizeof(long) == 8 ? DType::u64 : DType::u32},
                                                                 {'Q', DType::u64}});

std::optional<DType> type_for(std::string_view letters) {
  if (letters.size() != 1) return std::nullopt;
  const auto* found = std::ranges::find(kLetters, letters[0], &std::pair<char, DType>::first);
  return found == kLetters.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<TensorView> HostBuffer::open(nb::handle array) {
  PyBuffer_Release(&buffer_);
  if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> type = type_for(buffer_.format);
  if (!type || reinterpret_cast<uintptr_t>(buffer_.buf) % size_of(*type) != 0) return std::nullopt;
  return TensorView{*type, buffer_.buf, {buffer_.shape, static_cast<size_t>(buffer_.ndim)}};
}

DType ArrayMaker::type_of(nb::handle dtype) const {
  const std::optional<DType> type = type_for(nb::str(dtype.attr("char")).c_str());
  if (!type) fail("{} is not a type of numbers", nb::str(dtype).c_str());
  return *type;
}

nb::object ArrayMaker::numpy_type(DType dtype) const {
  nb::object& type = types_.at(static_cast<size_t>(dtype));
  if (type.is_valid()) return type;
  const auto* found = std::ranges::find(kLetters, dtype, &std::pair<char, DType>::second);
  if (found == kLetters.end()) fail("NumPy has no {}", name_of(dtype));
  return type = nb::module_::import_("numpy").attr("dtype")(nb::str(&found->first, 1));
}

nb::object ArrayMaker::copy_of(const TensorView& view, DType dtype) const {
  const auto shape = nb::steal(PyTuple_New(std::ssize(view.shape)));
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    PyTuple_SET_ITEM(shape.ptr(), axis, nb::int_(view.shape[axis]).release().ptr());
  nb::object array = empty_(shape, numpy_type(dtype));

  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
  {
    constexpr Py_ssize_t kWorthUnlocking = 1 << 20;
    std::optional<WithoutGil> unlocked;
    if (buffer.len >= kWorthUnlocking) unlocked.emplace();
    if (dtype != view.dtype) convert(view.values, view.dtype, 1, buffer.buf, dtype, 1, element_count(view.shape));
    if (dtype == view.dtype && buffer.len > 0) std::memcpy(buffer.buf, view.values, buffer.len);
  }
  PyBuffer_Release(&buffer);
  return array;
}

}  // namespace cntk::python
