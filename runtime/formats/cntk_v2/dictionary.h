#pragma once

#include <string_view>
#include <unordered_map>

#include "cntk_v2.pb.h"
#include "graph/attributes.h"

namespace cntk::v2 {

/// Null if the key is absent.
const Item* find(const Dictionary& dictionary, std::string_view key);
const Item& at(const Dictionary& dictionary, std::string_view key);
std::vector<std::string> texts_at(const Dictionary& dictionary, std::string_view key);

int64_t integer_of(const Item& item);
Ints sizes_of(const Sizes& sizes);
/// A static axis, or one of special_axis.
int64_t axis_of(const Axis& axis);
DType type_of(int64_t code);

/// Adds every entry that has a plain value, those of nested dictionaries too.
void add_attributes(const Dictionary& dictionary, Attributes& attributes);

/// A parsed file.
class Document {
 public:
  /// `bytes` must outlive the document.
  explicit Document(std::string_view bytes);

  const Dictionary& root() const { return root_; }
  /// Row-major, with halves widened.
  Tensor tensor_of(const Array& array) const;

 private:
  void place_arrays(const Item& item, std::string_view& rest);

  Dictionary root_;
  std::unordered_map<const Array*, std::string_view> appended_;
};

/// Files over 2 GB begin with this, and keep their tensors after the dictionary.
constexpr std::string_view kLargeFileMagic = "ktnc";

}  // namespace cntk::v2
