#pragma once

#include <typeinfo>

#include "base/error.h"
#include "cntk/call.h"
#include "functions/batch.h"

namespace cntk::library {

using functions::Batch;
using functions::VariableList;
using functions::VariablePtr;

/// The library's form of a cntk_datum. A getter fails, naming the key, if it is of another kind.
struct Datum {
  using Entries = std::vector<std::pair<std::string, Datum>>;

  Datum() = default;
  // NOLINTBEGIN(google-explicit-constructor): results are written as plain values
  Datum(bool value) : kind(CNTK_DATUM_BOOL), integer(value ? 1 : 0) {}
  Datum(int value) : kind(CNTK_DATUM_INT), integer(value) {}
  Datum(int64_t value) : kind(CNTK_DATUM_SIZE), integer(value) {}
  Datum(double value) : kind(CNTK_DATUM_DOUBLE), real(value) {}
  Datum(std::string value) : kind(CNTK_DATUM_TEXT), string(std::move(value)) {}
  Datum(const char* value) : Datum(std::string(value)) {}
  template <class T>
  Datum(std::shared_ptr<T> held, const void* identity = nullptr)
      : kind(held ? CNTK_DATUM_OBJECT : CNTK_DATUM_NONE),
        integer(reinterpret_cast<intptr_t>(identity != nullptr ? identity : held.get())),
        pointer(std::move(held)),
        type(&typeid(T)) {}
  template <class T>
  Datum(const std::vector<T>& all) : kind(CNTK_DATUM_VECTOR), items(all.begin(), all.end()) {}
  // NOLINTEND(google-explicit-constructor)

  static Datum dictionary(const Entries& entries);
  /// From a row-major shape, which may be unknown.
  static Datum of_shape(const std::optional<Ints>& shape);
  static Datum of_axis(int64_t index, std::string name);
  static Datum of_batch(Batch batch, int dynamic_axes = 0);
  static Datum of_bytes(std::string_view bytes);
  /// Checks and copies the caller's.
  static Datum from(const cntk_datum* given);

  bool is_given() const { return kind != CNTK_DATUM_NONE; }
  /// An entry of a dictionary, which is not given if there is none.
  const Datum& operator[](std::string_view name) const;
  void set(const std::string& name, Datum value);

  int64_t whole() const;
  int64_t whole_or(int64_t absent) const { return is_given() ? whole() : absent; }
  double number() const;
  double number_or(double absent) const { return is_given() ? number() : absent; }
  /// False if it is not given.
  bool flag() const { return whole_or(0) != 0; }
  const std::string& text() const;
  std::string text_or(const std::string& absent) const { return is_given() ? text() : absent; }
  Ints wholes() const;
  /// Row-major, if it is given and known.
  std::optional<Ints> shape() const;
  const Batch& batch() const { return *object<Batch>(); }
  std::string_view bytes() const;
  VariablePtr variable() const { return object<functions::Variable>(); }
  VariableList variables() const;

  template <class T>
  bool holds() const {
    return type != nullptr && *type == typeid(T);
  }
  template <class T>
  std::shared_ptr<T> object() const {
    if (!holds<T>()) fail_to_be("an object of its own class");
    return std::static_pointer_cast<T>(pointer);
  }
  /// Of a callback.
  Datum call(const char* method, const Entries& arguments = {}) const;

  cntk_datum_kind kind = CNTK_DATUM_NONE;
  std::string key;
  int64_t integer = 0;
  double real = 0;
  std::string string;
  std::vector<Datum> items;
  std::shared_ptr<void> pointer;
  const std::type_info* type = nullptr;

 private:
  [[noreturn]] void fail_to_be(std::string_view what) const;
};

/// A dictionary in the format of CNTK's files. It can't hold objects or sparse data.
std::string encode(const Datum& dictionary);
Datum decode(std::string_view bytes);

}  // namespace cntk::library

struct cntk_object {  // NOLINT(readability-identifier-naming): the C header's name
  explicit cntk_object(cntk::library::Datum held);
  cntk_object(const cntk_object&) = delete;
  cntk_object& operator=(const cntk_object&) = delete;

  cntk::library::Datum datum;  ///< without its items, which the parts have
  cntk_datum view{};

 private:
  std::vector<std::unique_ptr<cntk_object>> parts_;
  std::vector<cntk_datum> items_;
  cntk_tensor tensor_{};
};
