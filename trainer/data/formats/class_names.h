#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace cntk::data {

/// A file that names classes in order, one on each line. Blank lines at its end are not classes.
class ClassNames {
 public:
  explicit ClassNames(std::string path);

  const std::vector<std::string>& all() const { return names_; }
  /// Fails unless there is a name for each of so many scores. A single score tells two classes apart.
  void check_count(int64_t scores) const;
  /// The class that a label names. It may be the class's number, unless some names are numbers too.
  int64_t number_of(const std::string& label) const;

 private:
  std::string path_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, int64_t> numbers_;  // -1 for a name that several classes have
  bool has_numeric_names_ = false;
};

}  // namespace cntk::data
