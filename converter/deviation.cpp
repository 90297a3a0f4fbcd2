#include "converter/deviation.h"

#include <algorithm>
#include <cmath>

namespace cntk::converter {

void Deviation::add(const std::vector<double>& found, const std::vector<double>& expected, size_t width) {
  if (found.size() != expected.size()) {
    gap = errors = HUGE_VAL;
    return;
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (std::isfinite(expected[i])) {
      scale = std::max(scale, std::abs(expected[i]));
      squares += expected[i] * expected[i];
    }
    if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
    const double error = std::isnan(found[i] - expected[i]) ? HUGE_VAL : std::abs(found[i] - expected[i]);
    gap = std::max(gap, error);
    errors += error * error;
  }
  for (size_t start = 0; width > 1 && start < found.size(); start += width, ++rows) {
    const auto best = [&](const double* row) { return std::max_element(row, row + width) - row; };
    changed_rows += best(&found[start]) != best(&expected[start]) ? 1 : 0;
  }
}

double Deviation::typical() const { return errors == 0 ? 0 : std::sqrt(errors / squares); }

}  // namespace cntk::converter
