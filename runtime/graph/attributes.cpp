#include "graph/attributes.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace cntk {
namespace {

bool same(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.extents() == b.extents() &&
         (a.data() == b.data() || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto place = std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.first >= name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

Attributes Attributes::with(std::string_view name, Attribute value) const {
  Attributes changed = *this;
  changed.set(name, std::move(value));
  return changed;
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

void Attributes::fail_to_get(std::string_view name) const {
  fail("the attribute '{}' {}", name, has(name) ? "has the wrong type" : "is missing");
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
    return a.first == b.first && a.second.index() == b.second.index() &&
           std::visit([&]<class T>(const T& value) { return same(value, std::get<T>(b.second)); }, a.second);
  });
}

}  // namespace cntk
