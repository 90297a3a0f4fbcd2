#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/tensor.h"

namespace cntk::data {

using Arrays = std::map<std::string, Tensor>;

Tensor read_npy(const std::string& path);
/// Every array's name is in the result, but only those that are wanted are read.
Arrays read_npz(const std::string& path, const std::function<bool(const std::string&)>& is_wanted);

/// An array to be written, whose elements need not all be in memory.
struct ArraySource {
  std::string name;
  DType dtype;
  Extents extents;
  /// Fills the buffer with the next of its bytes.
  std::function<void(std::span<std::byte>)> fill;
  /// The last axis holds the bytes of a text, padded with zeros.
  bool is_text = false;
};

ArraySource array_source(std::string name, const Tensor& values);

/// The file appears whole, or not at all.
void write_npz(const std::string& path, std::vector<ArraySource> arrays);

}  // namespace cntk::data
