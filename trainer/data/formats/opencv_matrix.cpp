#include "data/formats/opencv_matrix.h"

#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::data {

std::vector<double> read_opencv_matrix(const std::string& path, const std::string& name) {
  constexpr std::string_view kOpen = "<data>";
  Lines lines(path);
  std::string whole;
  while (const auto line = lines.next()) whole.append(*line).push_back(' ');
  std::string_view text = whole;
  const size_t begin = text.find(kOpen, text.find("<" + name));
  const size_t end = text.find("</data>", begin);
  if (end == std::string_view::npos)
    fail("{}: this is not a {} file: it has no <data>", path, name.empty() ? "mean" : name);
  text = text.substr(0, end).substr(begin + kOpen.size());
  std::vector<double> numbers;
  for (const std::string_view word : words_of(text)) {
    const std::optional<double> number = parse_number(word);
    if (!number) fail("{}: value {}: expected a number, found {}", path, numbers.size() + 1, quote(word));
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace cntk::data
