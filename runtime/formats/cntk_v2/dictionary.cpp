#include "formats/cntk_v2/dictionary.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/network.h"
#include "formats/parse_message.h"

namespace cntk::v2 {
namespace {

bool is_integral(const Item& item) {
  return item.has_flag() || item.has_signed_number() || item.has_unsigned_number() || item.has_axis();
}

double real_of(const Item& item) {
  return item.has_single() ? item.single() : item.has_real() ? item.real() : static_cast<double>(integer_of(item));
}

Attribute attribute_of(const List& list) {
  if (std::ranges::all_of(list.items(), is_integral)) {
    Ints values;
    for (const Item& item : list.items()) values.push_back(integer_of(item));
    return values;
  }
  Tensor values(DType::f64, {list.items_size()});
  std::ranges::transform(list.items(), values.data<double>(), real_of);
  return values;
}

Extents extents_of(const Array& array) { return {array.shape().sizes().rbegin(), array.shape().sizes().rend()}; }

/// Halves are stored as float32.
DType stored_type(const Array& array) { return computed_as(type_of(array.element_type())); }

}  // namespace

const Item* find(const Dictionary& dictionary, std::string_view key) {
  const auto found = std::ranges::find_if(dictionary.entries(), [&](const auto& entry) { return entry.key() == key; });
  return found == dictionary.entries().end() ? nullptr : &found->item();
}

const Item& at(const Dictionary& dictionary, std::string_view key) {
  const Item* item = find(dictionary, key);
  if (item == nullptr) fail("the file is truncated or damaged: the entry {} is missing", quote(key));
  return *item;
}

std::vector<std::string> texts_at(const Dictionary& dictionary, std::string_view key) {
  std::vector<std::string> texts;
  for (const Item& item : at(dictionary, key).list().items()) texts.emplace_back(item.text());
  return texts;
}

int64_t integer_of(const Item& item) {
  if (item.has_axis()) return axis_of(item.axis());
  return item.has_flag()            ? (item.flag() ? 1 : 0)
         : item.has_signed_number() ? item.signed_number()
                                    : static_cast<int64_t>(item.unsigned_number());
}

Ints sizes_of(const Sizes& sizes) { return {sizes.sizes().begin(), sizes.sizes().end()}; }

int64_t axis_of(const Axis& axis) {
  switch (INT_MAX - static_cast<int64_t>(axis.index())) {
    case 0:
      return axis.ordered() ? special_axis::kSequence : special_axis::kBatch;
    case 1:
      return special_axis::kAllStatic;
    case 2:
      return special_axis::kSequence;  // still unknown, so CNTK would take the default
    case 3:
      return special_axis::kEnd;
    case 4:
      return special_axis::kAll;
    default:
      return axis.index();
  }
}

DType type_of(int64_t code) {
  switch (code) {
    case 0:  // not yet inferred
    case 1:
      return DType::f32;
    case 2:
      return DType::f64;
    case 4:
      return DType::f16;
    default:
      refuse("the element type {} is not supported; CNTK computed only with float, double and half", code);
  }
}

void add_attributes(const Dictionary& dictionary, Attributes& attributes) {
  for (const auto& entry : dictionary.entries()) {
    const Item& item = entry.item();
    if (is_integral(item)) attributes.set(entry.key(), integer_of(item));
    if (item.has_single() || item.has_real()) attributes.set(entry.key(), real_of(item));
    if (item.has_text())
      attributes.set(entry.key() == "customAttributesJson" ? "customAttributes" : entry.key(),
                     std::string(item.text()));
    if (item.has_sizes()) attributes.set(entry.key(), sizes_of(item.sizes()));
    if (item.has_list()) attributes.set(entry.key(), attribute_of(item.list()));
    if (item.has_dictionary() && entry.key() != "customAttributes") add_attributes(item.dictionary(), attributes);
  }
}

Document::Document(std::string_view bytes) {
  std::string_view rest;
  const bool is_large = bytes.starts_with(kLargeFileMagic);
  if (is_large) {
    uint32_t length = 0;
    const size_t header = kLargeFileMagic.size() + sizeof length;
    if (bytes.size() >= header) std::memcpy(&length, bytes.data() + kLargeFileMagic.size(), sizeof length);
    if (bytes.size() < header + length) fail("the file is truncated or damaged: it ends within its graph");
    rest = bytes.substr(header + length);
    bytes = bytes.substr(header, length);
  }
  if (!parse_message(root_, bytes))
    fail("the file is truncated or damaged: it begins as a CNTK model, but can't be parsed");
  if (!is_large) return;
  for (const auto& entry : root_.entries()) place_arrays(entry.item(), rest);
}

void Document::place_arrays(const Item& item, std::string_view& rest) {
  for (const Item& element : item.list().items()) place_arrays(element, rest);
  for (const auto& entry : item.dictionary().entries()) place_arrays(entry.item(), rest);
  if (!item.has_array()) return;
  const size_t bytes = element_count(extents_of(item.array())) * size_of(stored_type(item.array()));
  if (bytes > rest.size()) fail("the file is truncated or damaged: it ends within its weights");
  appended_[&item.array()] = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
}

Tensor Document::tensor_of(const Array& array) const {
  const DType type = stored_type(array);
  const Extents extents = extents_of(array);
  const auto appended = appended_.find(&array);
  const std::string_view elements = appended != appended_.end()
                                        ? appended->second
                                        : (type == DType::f64 ? array.doubles() : array.singles()).packed();
  if (elements.size() != element_count(extents) * size_of(type)) {
    fail("the file is damaged: a tensor of {} has {} numbers", to_string(extents), elements.size() / size_of(type));
  }
  return Tensor::copy_of(elements.data(), type, extents, type);
}

}  // namespace cntk::v2
