#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>

#include "api/feed.h"
#include "result_blocks.h"

// NumPy's arrays through the buffer protocol, which takes a fraction of DLPack's time. That counts in a small model.
namespace cntk::python {

/// Holds an object's elements in place. It must be destroyed with the GIL.
class HostBuffer {
 public:
  HostBuffer() = default;
  HostBuffer(const HostBuffer&) = delete;
  HostBuffer& operator=(const HostBuffer&) = delete;
  ~HostBuffer() { PyBuffer_Release(&buffer_); }

  /// Nothing, unless they are numbers that lie in row-major order, aligned and in the machine's byte order.
  std::optional<TensorView> open(nanobind::handle array);
  /// In any order. The strides are in bytes.
  std::optional<TensorView> open_strided(nanobind::handle array, std::span<const int64_t>& strides);

 private:
  std::optional<TensorView> open(nanobind::handle array, int order);

  Py_buffer buffer_{};
};

class ArrayMaker {
 public:
  /// A new array with the elements of a dense view in host memory. If they lie in the block, it may keep that.
  nanobind::object array_of(const TensorView& view, DType dtype, ResultBlock offered) const;
  /// Of one of NumPy's dtypes.
  DType type_of(nanobind::handle dtype) const;
  nanobind::object numpy_type(DType dtype) const;

 private:
  nanobind::object empty_ = nanobind::module_::import_("numpy").attr("empty");
  mutable std::array<nanobind::object, 16> types_;
};

}  // namespace cntk::python
