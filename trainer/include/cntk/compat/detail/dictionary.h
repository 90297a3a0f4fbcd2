// Part of CNTKLibrary.h: dictionaries.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <typeinfo>

#include "array.h"

namespace CNTK {

class Dictionary;

class DictionaryValue final {
 public:
  /// In the order of cntk_datum_kind.
  enum class Type : unsigned int {
    None,
    Bool,
    Int,
    SizeT,
    Float,
    Double,
    String,
    NDShape,
    Axis,
    Vector,
    Dictionary,
    NDArrayView
  };

  DictionaryValue() = default;
  DictionaryValue(bool value) : held_(Hold(value)) {}
  DictionaryValue(int value) : held_(Hold(value)) {}
  DictionaryValue(size_t value) : held_(Hold(value)) {}
  DictionaryValue(float value) : held_(Hold(value)) {}
  DictionaryValue(double value) : held_(Hold(value)) {}
  DictionaryValue(const wchar_t* value) : held_(Hold(std::wstring(value))) {}
  DictionaryValue(const std::wstring& value) : held_(Hold(value)) {}
  DictionaryValue(const NDShape& value) : held_(Hold(value)) {}
  DictionaryValue(const Axis& value) : held_(Hold(value)) {}
  DictionaryValue(const std::vector<DictionaryValue>& value) : held_(Hold(value)) {}
  DictionaryValue(const Dictionary& value);
  DictionaryValue(const NDArrayView& value) : held_(new HeldArray(value)) {}
  DictionaryValue(const DictionaryValue& other) : held_(other.held_ ? other.held_->Copy() : nullptr) {}
  DictionaryValue& operator=(DictionaryValue other) {
    held_.swap(other.held_);
    return *this;
  }

  bool HasValue() const { return held_ != nullptr; }
  Type ValueType() const { return static_cast<Type>(Pack().plain.kind); }
  template <typename T>
  T& Value() {
    void* address = held_ ? held_->As(typeid(T)) : nullptr;
    if (address == nullptr) throw std::runtime_error("the dictionary's value is of another type");
    return *static_cast<T*>(address);
  }
  template <typename T>
  const T& Value() const {
    return const_cast<DictionaryValue*>(this)->Value<T>();
  }

  detail::Datum Pack() const { return held_ ? held_->Pack() : detail::Datum(); }
  static DictionaryValue Unpack(const cntk_datum& datum);

 private:
  struct Held {
    virtual ~Held() = default;
    virtual Held* Copy() const = 0;
    virtual void* As(const std::type_info& type) = 0;
    virtual detail::Datum Pack() const = 0;
  };
  template <typename T>
  struct HeldValue final : Held {
    explicit HeldValue(T given) : value(std::move(given)) {}
    Held* Copy() const override { return new HeldValue(value); }
    void* As(const std::type_info& type) override { return type == typeid(T) ? &value : nullptr; }
    detail::Datum Pack() const override { return value; }
    T value;
  };
  struct HeldArray final : Held {
    explicit HeldArray(const NDArrayView& given) : array(given.DeepClone()) {}
    Held* Copy() const override { return new HeldArray(*array); }
    void* As(const std::type_info& type) override { return type == typeid(NDArrayView) ? array.get() : nullptr; }
    detail::Datum Pack() const override { return array->Pack(); }
    NDArrayViewPtr array;
  };
  template <typename T>
  static Held* Hold(const T& value) {
    return new HeldValue<T>(value);
  }

  std::unique_ptr<Held> held_;
};

class Dictionary final {
  using Entries = std::map<std::wstring, DictionaryValue>;

 public:
  DictionaryValue& operator[](const std::wstring& key) { return entries_[key]; }
  const DictionaryValue& operator[](const std::wstring& key) const {
    if (!Contains(key)) throw std::out_of_range("the dictionary has no '" + detail::narrow(key) + "'");
    return entries_.at(key);
  }
  template <typename T>
  T GetOrElse(const std::wstring& key, const T& absent) const {
    return Contains(key) ? entries_.at(key).Value<T>() : absent;
  }
  bool Contains(const std::wstring& key) const { return entries_.count(key) != 0; }
  size_t Size() const { return entries_.size(); }
  std::unordered_set<std::wstring> Keys() const {
    std::unordered_set<std::wstring> keys;
    for (const auto& entry : entries_) keys.insert(entry.first);
    return keys;
  }
  Entries::const_iterator begin() const { return entries_.begin(); }
  Entries::const_iterator end() const { return entries_.end(); }

  void Add(const Dictionary& other) {
    for (const auto& entry : other) Add(entry.first, entry.second);
  }
  void Add(const std::wstring& key, const DictionaryValue& value) { entries_[key] = value; }
  template <typename... More>
  void Add(const std::wstring& key, const DictionaryValue& value, const More&... more) {
    Add(key, value);
    Add(more...);
  }

  void Save(const std::wstring& path) const { detail::call("Dictionary.Save", {{"self", *this}, {"path", path}}); }
  static Dictionary Load(const std::wstring& path) {
    return detail::call<Dictionary>("Dictionary.Load", {{"path", path}});
  }

  detail::Datum Pack() const {
    detail::Datum::Entries all;
    for (const auto& entry : entries_) all.emplace_back(detail::narrow(entry.first), entry.second);
    return detail::Datum::Dictionary(all);
  }
  static Dictionary Unpack(const cntk_datum& datum) {
    Dictionary made;
    for (size_t i = 0; i < datum.count; ++i)
      made[detail::widen(datum.items[i].key)] = DictionaryValue::Unpack(datum.items[i]);
    return made;
  }

 private:
  Entries entries_;
};

inline DictionaryValue::DictionaryValue(const Dictionary& value) : held_(Hold(value)) {}

inline DictionaryValue DictionaryValue::Unpack(const cntk_datum& datum) {
  switch (datum.kind) {
    case CNTK_DATUM_BOOL:
      return detail::unpack<bool>(datum);
    case CNTK_DATUM_INT:
      return detail::unpack<int>(datum);
    case CNTK_DATUM_SIZE:
      return detail::unpack<size_t>(datum);
    case CNTK_DATUM_FLOAT:
      return detail::unpack<float>(datum);
    case CNTK_DATUM_DOUBLE:
      return detail::unpack<double>(datum);
    case CNTK_DATUM_TEXT:
      return detail::unpack<std::wstring>(datum);
    case CNTK_DATUM_SHAPE:
      return detail::unpack<NDShape>(datum);
    case CNTK_DATUM_AXIS:
      return detail::unpack<Axis>(datum);
    case CNTK_DATUM_VECTOR:
      return detail::unpack<std::vector<DictionaryValue>>(datum);
    case CNTK_DATUM_DICTIONARY:
      return detail::unpack<Dictionary>(datum);
    case CNTK_DATUM_TENSOR:
      return *NDArrayView::Unpack(datum);
    default:
      return DictionaryValue();
  }
}

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
