#pragma once

#include <functional>
#include <optional>

#include "graph/graph.h"

// ONNX's sequences and optionals exist only while a model is read. A list is a node whose inputs are the items; or, if
// their number is not known until the model runs, the two tensors of a PackedList.
namespace cntk::onnx {

class ImportContext;

/// What the items of a list have in common.
struct ItemType {
  static constexpr int64_t kVaries = -1;

  /// Empty for a list that has never had an item.
  static std::optional<ItemType> of(const Value& list);
  /// Makes room for other items. Refuses those of another type or rank.
  void include(const ItemType& other);
  bool operator==(const ItemType&) const = default;

  DType dtype;
  Shape shape;  ///< kVaries where they differ
};

/// A ragged list: the elements of its items end to end, and a table of the sizes in which the items differ.
struct PackedList {
  /// The type must include that of the list's items.
  static PackedList of(const Value& list, const ItemType& type);
  /// Refuses a list that has never had an item.
  static PackedList of(const Value& list);
  /// The items are the rows of a tensor.
  static PackedList of_rows(const Value& rows);
  /// The items are parts of x, of these lengths along an axis.
  static PackedList of_parts(const ImportContext& context, const Value& x, int axis, const Value& lengths);

  Value list() const;
  const Dim& count() const { return extents.dim(0); }

  // A position is an int64 scalar that is in range.
  Value at(const ImportContext& context, const Value& position) const;
  /// With `removed` items from the position on replaced by those of a list of the same type.
  PackedList spliced(const ImportContext& context, const Value& position, int64_t removed,
                     const PackedList& added) const;
  Value stacked(const ImportContext& context) const;
  Value joined(const ImportContext& context, int axis) const;

  ItemType type;
  Value values;
  Value extents;  ///< [items, axes that vary]
};

Value list_of(Values items);
/// An optional with no element. One that has an element is that element.
Value nothing();

bool is_list(const Value& value);
bool is_packed(const Value& list);
bool is_nothing(const Value& value);
/// Whether one of ONNX's operations may have a list as an operand.
bool takes_lists(std::string_view operation);

/// Refuses a list whose length is not known.
Values items_of(const ImportContext& context, const Value& list);
Dim length_of(const Value& list);
/// The list with each of the tensors that it is made of replaced.
Value map_items(const Value& list, const std::function<Value(const Value&)>& replace);

}  // namespace cntk::onnx
