// Dictionaries as CNTK wrote them.
#include <algorithm>
#include <limits>

#include "cntk_v2.pb.h"
#include "datum.h"
#include "formats/parse_message.h"

namespace cntk::library {
namespace {

// CNTK's indices for the axes from CNTK_AXIS_ALL_STATIC on.
constexpr int32_t kLast = std::numeric_limits<int32_t>::max();
constexpr auto kSpecialAxes = std::to_array({kLast - 1, kLast - 4, kLast, kLast, kLast - 3});

void write(const Datum& datum, v2::Item& item);

void write(const Datum& datum, v2::Dictionary& dictionary) {
  for (const Datum& part : datum.items) {
    v2::Dictionary::Entry& entry = *dictionary.add_entries();
    entry.set_key(part.key);
    write(part, *entry.mutable_item());
  }
}

void write(const Batch& batch, v2::Array& array) {
  const bool is_double = batch.values.dtype() == DType::f64;
  if (batch.is_sparse() || (!is_double && batch.values.dtype() != DType::f32))
    refuse("only dense arrays of float or double can be saved");
  array.set_element_type(is_double ? 2 : 1);
  array.mutable_shape()->mutable_sizes()->Add(batch.shape.rbegin(), batch.shape.rend());
  (is_double ? array.mutable_doubles() : array.mutable_singles())
      ->set_packed(std::string(batch.values.data<char>(), batch.values.bytes()));
}

void write_axis(const Datum& datum, v2::Axis& axis) {
  const auto special = static_cast<size_t>(datum.integer - CNTK_AXIS_ALL_STATIC);
  axis.set_index(special < kSpecialAxes.size() ? kSpecialAxes[special] : static_cast<int32_t>(datum.integer));
  axis.set_name(datum.string);
  axis.set_ordered(datum.integer == CNTK_AXIS_SEQUENCE);
}

void write(const Datum& datum, v2::Item& item) {
  switch (datum.kind) {
    case CNTK_DATUM_NONE:
      return;
    case CNTK_DATUM_BOOL:
      return item.set_flag(datum.flag());
    case CNTK_DATUM_INT:
      return item.set_signed_number(static_cast<int32_t>(datum.integer));
    case CNTK_DATUM_SIZE:
      return item.set_unsigned_number(datum.integer);
    case CNTK_DATUM_FLOAT:
      return item.set_single(static_cast<float>(datum.real));
    case CNTK_DATUM_DOUBLE:
      return item.set_real(datum.real);
    case CNTK_DATUM_TEXT:
      return item.set_text(datum.string);
    case CNTK_DATUM_SHAPE:
      item.mutable_sizes();
      for (const int64_t size : datum.wholes()) item.mutable_sizes()->add_sizes(size);
      return;
    case CNTK_DATUM_AXIS:
      return write_axis(datum, *item.mutable_axis());
    case CNTK_DATUM_VECTOR:
      item.mutable_list();
      for (const Datum& part : datum.items) write(part, *item.mutable_list()->add_items());
      return;
    case CNTK_DATUM_DICTIONARY:
      return write(datum, *item.mutable_dictionary());
    case CNTK_DATUM_TENSOR:
      return write(datum.batch(), *item.mutable_array());
    default:
      fail("an object can't be saved in a dictionary");
  }
}

Datum read(const v2::Item& item);

Datum read(const v2::Dictionary& dictionary) {
  Datum all = Datum::dictionary({});
  for (const auto& entry : dictionary.entries()) all.items.emplace_back(read(entry.item())).key = entry.key();
  return all;
}

Ints read(const v2::Sizes& shape) { return {shape.sizes().rbegin(), shape.sizes().rend()}; }

Datum read(const v2::Array& array) {
  const DType dtype = array.element_type() == 2 ? DType::f64 : DType::f32;
  const std::string_view bytes = (dtype == DType::f64 ? array.doubles() : array.singles()).packed();
  const Ints shape = read(array.shape());
  if (array.storage() != 0 || static_cast<size_t>(element_count(shape)) * size_of(dtype) != bytes.size())
    fail("an array is damaged, or is not a dense one of float or double");
  return Datum::of_batch(Batch::dense(Tensor::copy_of(bytes.data(), dtype, shape, dtype)));
}

Datum read(const v2::Axis& axis) {
  const auto* special = std::ranges::find(kSpecialAxes, axis.index());
  int64_t index =
      special == kSpecialAxes.end() ? axis.index() : CNTK_AXIS_ALL_STATIC + (special - kSpecialAxes.begin());
  if (index == CNTK_AXIS_SEQUENCE && !axis.ordered()) index = CNTK_AXIS_BATCH;
  return Datum::of_axis(index, std::string(axis.name()));
}

Datum read(const v2::Item& item) {
  if (item.has_flag()) return item.flag();
  if (item.has_signed_number()) return item.signed_number();
  if (item.has_unsigned_number()) return static_cast<int64_t>(item.unsigned_number());
  if (item.has_real()) return item.real();
  if (item.has_text()) return std::string(item.text());
  if (item.has_sizes()) return Datum::of_shape(read(item.sizes()));
  if (item.has_axis()) return read(item.axis());
  if (item.has_dictionary()) return read(item.dictionary());
  if (item.has_array()) return read(item.array());
  Datum made = static_cast<double>(item.single());
  made.kind = item.has_single() ? CNTK_DATUM_FLOAT : item.has_list() ? CNTK_DATUM_VECTOR : CNTK_DATUM_NONE;
  for (const v2::Item& part : item.list().items()) made.items.push_back(read(part));
  return made;
}

}  // namespace

std::string encode(const Datum& dictionary) {
  v2::Dictionary message;
  write(dictionary, message);
  std::string bytes;
  if (!message.SerializeToString(&bytes)) refuse("a dictionary can't be larger than 2 GB");
  return bytes;
}

Datum decode(std::string_view bytes) {
  v2::Dictionary message;
  if (!parse_message(message, bytes)) fail("this is not a saved dictionary");
  return read(message);
}

}  // namespace cntk::library
