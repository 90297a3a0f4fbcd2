// Part of CNTKLibrary.h: its calls of libcntktrain.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <functional>
#include <map>
#include <mutex>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>

#include "cntk/call.h"
#include "cntk/compat/detail/engine.h"
#include "cntk/compat/detail/text.h"

namespace CNTK {
namespace detail {

using cntk::compat::Ints;
using cntk::compat::narrow;
using cntk::compat::widen;
using Handle = std::shared_ptr<cntk_object>;

inline void check(cntk_status status) {
  if (status == CNTK_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
  if (status != CNTK_STATUS_OK) throw std::runtime_error(cntk_train_last_error());
}

/// `pack()` makes a Datum of a T, and `unpack()` a T of a result. By default, a class has Pack() and Unpack().
template <typename T, typename = void>
struct Wire;

/// An argument. It may point into what it was made from.
class Datum {
 public:
  using Entries = std::vector<std::pair<std::string, Datum>>;

  Datum() = default;
  template <typename T>
  Datum(const T& value) : Datum(Wire<T>::pack(value)) {}

  static Datum Of(cntk_datum_kind kind, int64_t integer = 0, std::shared_ptr<const void> pointer = nullptr) {
    Datum made;
    made.plain.kind = kind;
    made.plain.integer = integer;
    made.plain.pointer = pointer.get();
    made.kept_.push_back(std::move(pointer));
    return made;
  }
  static Datum Text(const std::string& text) {
    const auto copy = std::make_shared<std::string>(text);
    return Of(CNTK_DATUM_TEXT, 0, std::shared_ptr<const void>(copy, copy->c_str()));
  }
  static Datum Dictionary(const Entries& entries) {
    std::vector<Datum> items;
    for (const auto& entry : entries) {
      const Datum key = Text(entry.first);
      items.push_back(entry.second);
      items.back().plain.key = static_cast<const char*>(key.plain.pointer);
      items.back().kept_.push_back(key.kept_[0]);
    }
    return Of(CNTK_DATUM_DICTIONARY).With(items);
  }
  template <typename Items>
  Datum With(const Items& items) const {
    Datum made = *this;
    const auto plains = std::make_shared<std::vector<cntk_datum>>();
    for (const typename Items::value_type& item : items) {
      const Datum& part = item;
      plains->push_back(part.plain);
      made.kept_.insert(made.kept_.end(), part.kept_.begin(), part.kept_.end());
    }
    made.plain.items = plains->data();
    made.plain.count = plains->size();
    made.kept_.push_back(plains);
    return made;
  }

  cntk_datum plain = {};

 private:
  std::vector<std::shared_ptr<const void>> kept_;
};

template <typename T>
T unpack(const cntk_datum& datum) {
  return Wire<T>::unpack(datum);
}

inline const cntk_datum& entry(const cntk_datum& dictionary, const std::string& key) {
  static const cntk_datum none = {};
  for (size_t i = 0; i < dictionary.count; ++i) {
    if (dictionary.items[i].key == key) return dictionary.items[i];
  }
  return none;
}

/// A result, which is yet to be unpacked.
class Reply {
 public:
  Reply(const char* name, const Datum::Entries& arguments) {
    cntk_object* result = nullptr;
    const Datum given = Datum::Dictionary(arguments);
    check(cntk_call(name, &given.plain, &result));
    owner_.reset(result, cntk_object_free);
  }
  const cntk_datum& get() const { return *cntk_object_datum(owner_.get()); }
  const cntk_datum& operator[](const std::string& key) const { return entry(get(), key); }

 private:
  Handle owner_;
};

template <typename Result = void>
Result call(const char* name, const Datum::Entries& arguments = {}) {
  return Wire<Result>::unpack(Reply(name, arguments).get());
}

template <typename T, typename>
struct Wire {
  static Datum pack(const T& value) { return value.Pack(); }
  static T unpack(const cntk_datum& datum) { return T::Unpack(datum); }
};

template <>
struct Wire<void> {
  static void unpack(const cntk_datum& /*none*/) {}
};

template <typename T>
struct Wire<T, typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type> {
  static Datum pack(T value) {
    // A seed has this type, which on Windows has 32 bits. The one that asks for any seed is -3 to the library.
    if (std::is_same<T, unsigned long>::value)
      return Datum::Of(CNTK_DATUM_SIZE, static_cast<unsigned long>(value) == ~2UL ? -3 : static_cast<int64_t>(value));
    return Datum::Of(std::is_same<T, bool>::value ? CNTK_DATUM_BOOL
                     : sizeof(T) > sizeof(int)    ? CNTK_DATUM_SIZE
                                                  : CNTK_DATUM_INT,
                     static_cast<int64_t>(value));
  }
  static T unpack(const cntk_datum& datum) { return static_cast<T>(datum.integer); }
};

template <typename T>
struct Wire<T, typename std::enable_if<std::is_floating_point<T>::value>::type> {
  static Datum pack(T value) {
    Datum made = Datum::Of(std::is_same<T, float>::value ? CNTK_DATUM_FLOAT : CNTK_DATUM_DOUBLE);
    made.plain.real = value;
    return made;
  }
  static T unpack(const cntk_datum& datum) {
    return datum.kind < CNTK_DATUM_FLOAT ? static_cast<T>(datum.integer) : static_cast<T>(datum.real);
  }
};

template <>
struct Wire<std::wstring> {
  static Datum pack(const std::wstring& text) { return Datum::Text(narrow(text)); }
  static std::wstring unpack(const cntk_datum& datum) { return widen(static_cast<const char*>(datum.pointer)); }
};
template <>
struct Wire<const wchar_t*> : Wire<std::wstring> {};

template <>
struct Wire<Handle> {
  static Datum pack(const Handle& handle) { return handle ? Datum::Of(CNTK_DATUM_OBJECT, 0, handle) : Datum(); }
  static Handle unpack(const cntk_datum& datum) {
    cntk_object* copy = nullptr;
    if (datum.kind == CNTK_DATUM_NONE) return nullptr;
    check(cntk_object_create(&datum, &copy));
    return Handle(copy, cntk_object_free);
  }
};

template <typename T>
struct Wire<std::shared_ptr<T>> {
  static Datum pack(const std::shared_ptr<T>& object) { return object ? object->Pack() : Datum(); }
  static std::shared_ptr<T> unpack(const cntk_datum& datum) {
    return datum.kind == CNTK_DATUM_NONE ? nullptr : T::Unpack(datum);
  }
};

template <typename Items>
struct VectorWire {
  static Datum pack(const Items& items) { return Datum::Of(CNTK_DATUM_VECTOR).With(items); }
  static Items unpack(const cntk_datum& datum) {
    Items all;
    for (size_t i = 0; i < datum.count; ++i)
      all.insert(all.end(), detail::unpack<typename Items::value_type>(datum.items[i]));
    return all;
  }
};
template <typename T>
struct Wire<std::vector<T>> : VectorWire<std::vector<T>> {};
template <typename T>
struct Wire<std::unordered_set<T>> : VectorWire<std::unordered_set<T>> {};
template <typename Key, typename T>
struct Wire<std::unordered_map<Key, T>> : VectorWire<std::unordered_map<Key, T>> {};

template <typename First, typename Second>
struct Wire<std::pair<First, Second>> {
  static Datum pack(const std::pair<First, Second>& pair) {
    return std::vector<Datum>{Datum(pair.first), Datum(pair.second)};
  }
  static std::pair<First, Second> unpack(const cntk_datum& datum) {
    return {detail::unpack<First>(datum.items[0]), detail::unpack<Second>(datum.items[1])};
  }
};

/// Code that the library can call, for as long as it keeps it. What it throws fails the library's own call.
class Callback : public std::enable_shared_from_this<Callback> {
 public:
  using Code = std::function<Datum(const std::string& method, const cntk_datum& arguments)>;

  static Datum Of(Code code) {
    const std::shared_ptr<Callback> made(new Callback(std::move(code)));
    return Datum::Of(CNTK_DATUM_CALLBACK, 0, std::shared_ptr<const void>(made, &made->plain_));
  }

 private:
  explicit Callback(Code code) : code_(std::move(code)) {}

  static cntk_status Call(void* context, const char* method, const cntk_datum* arguments, cntk_object** result) {
    Datum reply;
    cntk_status status = CNTK_STATUS_INVALID;
    try {
      reply = static_cast<Callback*>(context)->code_(method, *arguments);
      status = CNTK_STATUS_OK;
    } catch (const std::exception& error) {
      reply = Datum::Text(error.what());
    } catch (...) {
      reply = Datum::Text("an exception of an unknown type");
    }
    const cntk_status copied = cntk_object_create(&reply.plain, result);
    return copied == CNTK_STATUS_OK ? status : copied;
  }
  static void Retain(void* context) {
    Callback& callback = *static_cast<Callback*>(context);
    const std::lock_guard<std::mutex> lock(callback.mutex_);
    callback.holds_.push_back(callback.shared_from_this());
  }
  static void Release(void* context) {
    const std::shared_ptr<Callback> callback = static_cast<Callback*>(context)->shared_from_this();
    const std::lock_guard<std::mutex> lock(callback->mutex_);
    callback->holds_.pop_back();
  }

  Code code_;
  cntk_callback plain_ = {this, Call, Release, Retain};
  std::mutex mutex_;
  std::vector<std::shared_ptr<Callback>> holds_;  // on itself, one for each of the library's
};

/// Gives references to what the library says, which last as long as this does. They change if that does.
class Fields {
 public:
  template <typename T>
  const T& keep(const std::string& key, const T& value) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<void>& place = places_[key];
    if (!place) place = std::make_shared<T>(value);
    T& kept = *static_cast<T*>(place.get());
    if (!(kept == value)) kept = value;
    return kept;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<void>> places_;
};

}  // namespace detail

template <typename T, typename... Arguments>
std::shared_ptr<T> MakeSharedObject(Arguments&&... arguments) {
  return std::make_shared<T>(std::forward<Arguments>(arguments)...);
}

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
