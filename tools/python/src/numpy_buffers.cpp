#include "numpy_buffers.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "bindings.h"
#include "gil.h"

namespace cntk::python {
namespace {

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

std::optional<TensorView> HostBuffer::open(nb::handle array) { return open(array, PyBUF_C_CONTIGUOUS); }

std::optional<TensorView> HostBuffer::open_strided(nb::handle array, std::span<const int64_t>& strides) {
  std::optional<TensorView> view = open(array, PyBUF_STRIDES);
  if (view) strides = {buffer_.strides, view->shape.size()};
  return view;
}

std::optional<TensorView> HostBuffer::open(nb::handle array, int order) {
  PyBuffer_Release(&buffer_);
  if (PyObject_GetBuffer(array.ptr(), &buffer_, order | PyBUF_FORMAT) != 0) {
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

nb::object ArrayMaker::array_of(const TensorView& view, DType dtype, ResultBlock offered) const {
  const int64_t count = element_count(view.shape);
  const size_t bytes = count * size_of(dtype);
  const auto fill = [&](void* to) {
    if (dtype != view.dtype) return convert(view.values, view.dtype, 1, to, dtype, 1, count);
    if (bytes > 0) std::memcpy(to, view.values, bytes);
  };
  if (bytes >= kSmallestBlock) {
    // A result must not keep a block alive that is much larger than itself.
    if (offered.memory.get() != view.values || offered.capacity > 2 * bytes) {
      const ResultBlock block = ResultBlock::of_at_least(bytes);
      {
        const WithoutGil unlocked;
        fill(block.memory.get());
      }
      offered = block;
    }
    return to_array(Tensor::over(offered.memory, dtype, {view.shape.begin(), view.shape.end()}));
  }

  const auto shape = nb::steal(PyTuple_New(std::ssize(view.shape)));
  for (size_t axis = 0; axis < view.shape.size(); ++axis)
    PyTuple_SetItem(shape.ptr(), static_cast<Py_ssize_t>(axis), nb::int_(view.shape[axis]).release().ptr());
  nb::object array = empty_(shape, numpy_type(dtype));
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
  fill(buffer.buf);
  PyBuffer_Release(&buffer);
  return array;
}

}  // namespace cntk::python
