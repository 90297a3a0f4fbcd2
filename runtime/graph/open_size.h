#pragma once

#include "base/error.h"
#include "graph/dim.h"

namespace cntk {

/// The refusal of a size that must be a number, and is not known yet. Knowing a call's sizes may lift it.
class OpenSize : public Error {
 public:
  OpenSize(Dim open, std::string message) : Error(Kind::unsupported, std::move(message)), size(std::move(open)) {}

  Dim size;
};

/// Stands for the shape of a port whose rank is open too.
inline Shape any_shape() { return {Dim::symbol("...")}; }
inline bool is_any_shape(const Shape& shape) {
  static const Shape any = any_shape();
  return shape == any;
}

}  // namespace cntk
