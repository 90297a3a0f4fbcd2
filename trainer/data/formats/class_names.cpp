#include "data/formats/class_names.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::data {

ClassNames::ClassNames(std::string path) : path_(std::move(path)), names_(read_class_names(path_)) {
  for (int64_t number = 0; const std::string& name : names_) {
    if (const auto [entry, is_new] = numbers_.emplace(name, number++); !is_new) entry->second = -1;
    has_numeric_names_ |= std::isfinite(parse_number(name).value_or(NAN));
  }
}

void ClassNames::check_count(int64_t scores) const {
  const int64_t classes = std::max<int64_t>(scores, 2);
  if (std::ssize(names_) == classes) return;
  fail("{}: it has {} names, but there are {} classes{}", path_, names_.size(), classes,
       std::ssize(names_) == classes + 1 ? format("; if {} is a heading, remove it", quote(names_[0])) : "");
}

int64_t ClassNames::number_of(const std::string& label) const {
  if (const auto found = numbers_.find(label); found != numbers_.end()) {
    if (found->second < 0) fail("the label {} is the name of several classes in {}", quote(label), path_);
    return found->second;
  }
  const double number = has_numeric_names_ ? -1 : parse_number(label).value_or(-1);
  if (number >= 0 && number < static_cast<double>(names_.size()) && number == std::floor(number))
    return static_cast<int64_t>(number);
  fail("the label {} is not among the names in {}; the nearest are {}", quote(label), path_,
       nearest_names(label, names_));
}

}  // namespace cntk::data
