#include "step/profile.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace cntk {

constexpr double kMicroseconds = 1e6;

std::vector<std::string> profile_table(const std::vector<TimedKernel>& kernels, int64_t minibatches) {
  std::map<std::pair<std::string, std::string>, double> by_node;
  double total = 0;
  for (const TimedKernel& kernel : kernels) {
    by_node[{kernel.operation, kernel.label}] += kernel.seconds;
    total += kernel.seconds;
  }
  std::vector<std::pair<std::pair<std::string, std::string>, double>> rows(by_node.begin(), by_node.end());
  std::ranges::stable_sort(rows, std::greater{}, [](const auto& row) { return row.second; });

  const double scale = kMicroseconds / static_cast<double>(minibatches);
  std::vector lines{cntk::format("Time for each node after fusion, over {} minibatches:", minibatches),
                    cntk::format("{:>14} {:>7}  {:<24} node", "us/minibatch", "share", "operation")};
  for (const auto& [node, seconds] : rows)
    lines.push_back(
        cntk::format("{:14.1f} {:6.1f}%  {:<24} {}", seconds * scale, 100 * seconds / total, node.first, node.second));
  lines.push_back(cntk::format("{:14.1f} {:6.1f}%  total", total * scale, 100.0));
  return lines;
}

std::string chrome_trace(const std::vector<TimedKernel>& kernels) {
  nlohmann::json events = nlohmann::json::array();
  for (const TimedKernel& kernel : kernels) {
    events.push_back({{"name", kernel.label.empty() ? kernel.operation : kernel.label},
                      {"cat", kernel.operation},
                      {"ph", "X"},
                      {"ts", kernel.start * kMicroseconds},
                      {"dur", kernel.seconds * kMicroseconds},
                      {"pid", 0},
                      {"tid", 0}});
  }
  return nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace cntk
