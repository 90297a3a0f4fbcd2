#pragma once

#include <functional>

#include "graph/graph.h"

// ONNX's sequences and optionals exist only while a model is read. A list is a node whose inputs are the items; or, if
// their number is not known until the model runs, whose one input is all of them, stacked along a first axis.
namespace cntk::onnx {

Value list_of(Values items);
Value list_of_rows(const Value& stacked);
/// An optional with no element. One that has an element is that element.
Value nothing();

bool is_list(const Value& value);
bool is_stacked(const Value& list);
bool is_nothing(const Value& value);
/// Whether one of ONNX's operations may have a list as an operand.
bool takes_lists(std::string_view operation);

/// Refuses a list whose length is not known.
Values items_of(const Value& list);
/// The items as one tensor. They must have the same shape, and there must be a way to tell it.
Value rows_of(const Value& list);
Dim length_of(const Value& list);
/// The list with each of the tensors that it is made of replaced.
Value map_items(const Value& list, const std::function<Value(const Value&)>& replace);

}  // namespace cntk::onnx
