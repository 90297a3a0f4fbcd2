#pragma once

#include <google/protobuf/repeated_ptr_field.h>

namespace cntk::converter {

/// The others keep their order and their addresses.
template <class T, class Predicate>
void remove_where(google::protobuf::RepeatedPtrField<T>& field, const Predicate& is_unwanted) {
  int kept = 0;
  for (int i = 0; i < field.size(); ++i) {
    if (!is_unwanted(field.Get(i))) field.SwapElements(kept++, i);
  }
  field.DeleteSubrange(kept, field.size() - kept);
}

}  // namespace cntk::converter
