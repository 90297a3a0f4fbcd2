// The entries of a V2 file. CNTK reads each as one exact type, and aborts on any other.
#pragma once

#include "cntk_v2.pb.h"
#include "graph/attributes.h"

namespace cntk::converter {

/// A new entry, with a type but no value.
v2::Item& add_item(v2::Dictionary& dictionary, std::string_view key, v2::Item::Type type);
v2::Item& add_item(v2::List& list, v2::Item::Type type);

void put_flag(v2::Dictionary& dictionary, std::string_view key, bool flag);
void put_count(v2::Dictionary& dictionary, std::string_view key, uint64_t count);
void put_text(v2::Dictionary& dictionary, std::string_view key, std::string_view text);
void put_texts(v2::Dictionary& dictionary, std::string_view key, const std::vector<std::string>& texts);
void put_shape(v2::Dictionary& dictionary, std::string_view key, const Ints& column_major);
v2::Dictionary& put_dictionary(v2::Dictionary& dictionary, std::string_view key);
v2::List& put_list(v2::Dictionary& dictionary, std::string_view key);
/// Row-major elements.
void put_array(v2::Dictionary& dictionary, std::string_view key, const Tensor& values, DType stored);

void add_dynamic_axis(v2::List& list, std::string_view name, bool is_sequence);

/// CNTK's number for it; 0 if it has none.
int type_code(DType dtype);

/// With what CNTK needs of the operation, where the node leaves that to a default.
void put_attributes(v2::Dictionary& dictionary, std::string_view operation, const Attributes& attributes);

}  // namespace cntk::converter
