#pragma once

#include <variant>

#include "graph/dim.h"
#include "graph/expression.h"

namespace cntk {

struct Graph;
class CustomOperation;
using CustomOperationPtr = std::shared_ptr<const CustomOperation>;

using Attribute = std::variant<int64_t, double, std::string, Ints, Shape, DType, Tensor, Expression,
                               std::shared_ptr<const Graph>, CustomOperationPtr>;

/// A node's settings, by name. A getter fails if the attribute is missing or of another type.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  void set(std::string_view name, Attribute value);
  /// A copy, with one attribute set.
  Attributes with(std::string_view name, Attribute value) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const { return get<int64_t>(name); }
  double real(std::string_view name) const { return get<double>(name); }
  const std::string& text(std::string_view name) const { return get<std::string>(name); }
  const Ints& ints(std::string_view name) const { return get<Ints>(name); }
  const Shape& shape(std::string_view name) const { return get<Shape>(name); }
  DType dtype(std::string_view name) const { return get<DType>(name); }
  const Tensor& tensor(std::string_view name) const { return get<Tensor>(name); }
  const Expression& expression(std::string_view name) const { return get<Expression>(name); }
  const Graph& graph(std::string_view name) const { return *get<std::shared_ptr<const Graph>>(name); }
  const CustomOperationPtr& code(std::string_view name) const { return get<CustomOperationPtr>(name); }

  int64_t integer_or(std::string_view name, int64_t absent) const { return has(name) ? integer(name) : absent; }
  double real_or(std::string_view name, double absent) const { return has(name) ? real(name) : absent; }
  Ints ints_or(std::string_view name, const Ints& absent) const { return has(name) ? ints(name) : absent; }
  std::string text_or(std::string_view name, const std::string& absent) const {
    return has(name) ? text(name) : absent;
  }
  /// False when absent.
  bool flag(std::string_view name) const { return integer_or(name, 0) != 0; }

  /// Sorted by name.
  const std::vector<Entry>& entries() const { return entries_; }

  /// Tensors are equal when their elements are; graphs and code, only when they are the same object.
  bool operator==(const Attributes& other) const;

 private:
  const Attribute* find(std::string_view name) const;
  [[noreturn]] void fail_to_get(std::string_view name) const;

  template <class T>
  const T& get(std::string_view name) const {
    const T* value = std::get_if<T>(find(name));
    if (value == nullptr) fail_to_get(name);
    return *value;
  }

  std::vector<Entry> entries_;
};

}  // namespace cntk
