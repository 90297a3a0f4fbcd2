#include "scores.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace cntk::scoring {

Slice Scores::slice(size_t sequence, size_t index) const {
  const auto& [call, position] = places[sequence];
  const Output& output = calls[call][index];
  Extents extents = output.values.extents();
  if (output.starts.empty()) return {&output, std::move(extents), 0};
  const int64_t row_size = element_count(std::span(extents).subspan(1));
  extents[0] = output.starts[position + 1] - output.starts[position];
  if (!output.has_frames) extents.erase(extents.begin());
  return {&output, std::move(extents), output.starts[position] * row_size};
}

void keep_best(Output& output, int64_t count) {
  const Tensor all = output.values;
  // The classes are the last axis that has several; V1 models often add axes of size 1.
  Extents extents = all.extents();
  const size_t lead = output.starts.empty() ? 0 : 1;
  while (extents.size() > lead + 1 && extents.back() == 1) extents.pop_back();
  while (extents.size() > lead + 1 && extents[lead] == 1) extents.erase(extents.begin() + static_cast<ptrdiff_t>(lead));
  if (extents.size() == lead) extents.push_back(1);
  const int64_t width = extents.back();
  extents.back() = count = std::min(count, width);

  output.values = Tensor(all.dtype(), extents);
  const size_t step = size_of(all.dtype());
  std::vector<double> row(width);
  Ints order(width);
  for (int64_t first = 0; first < all.size(); first += width) {
    convert(all.data<std::byte>() + first * step, all.dtype(), 1, row.data(), DType::f64, 1, width);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + count, {},
                              [&](int64_t i) { return std::pair(std::isnan(row[i]) ? HUGE_VAL : -row[i], i); });
    for (const int64_t best : std::span(order).first(count)) {
      std::memcpy(output.values.data<std::byte>() + output.classes.size() * step,
                  all.data<std::byte>() + (first + best) * step, step);
      output.classes.push_back(best);
    }
  }
}

}  // namespace cntk::scoring
