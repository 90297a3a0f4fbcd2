#pragma once

#include "base/tensor.h"

namespace cntk::distributed {

/// a * x + b * y, for float32 or float64 tensors of one type.
inline Tensor weighted_sum(double a, const Tensor& x, double b, const Tensor& y) {
  const Tensor result(x.dtype(), x.extents());
  const auto compute = [&]<class T>(T first, T second) {
    const T* xs = x.data<T>();
    const T* ys = y.data<T>();
    T* results = result.data<T>();
    for (int64_t i = 0, count = x.size(); i < count; ++i) results[i] = first * xs[i] + second * ys[i];
  };
  x.dtype() == DType::f64 ? compute(a, b) : compute(static_cast<float>(a), static_cast<float>(b));
  return result;
}

inline Tensor scaled(double a, const Tensor& x) { return weighted_sum(a, x, 0, x); }

}  // namespace cntk::distributed
