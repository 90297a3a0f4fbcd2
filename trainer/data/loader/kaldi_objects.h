// The objects of Kaldi's archives, in binary or as text. Each function takes one from the front of `bytes`.
#pragma once

#include <span>
#include <string>

#include "base/tensor.h"

namespace cntk::loader::kaldi {

struct Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> values;
};

/// Empty at the end of the archive.
std::string_view take_key(std::string_view& bytes);

/// Of floats or doubles, compressed or not; a vector is one row. Without `decodes`, the values may be left out.
Matrix take_matrix(std::string_view& bytes, bool decodes);

/// The state of each frame: an alignment, or a posterior that is sure of each.
Ints take_states(std::string_view& bytes);

/// An entry of an archive.
std::string matrix_entry(const std::string& key, std::span<const float> values, int64_t columns, bool is_text);

}  // namespace cntk::loader::kaldi
