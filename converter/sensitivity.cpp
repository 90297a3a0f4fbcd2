#include "converter/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cntk::converter {

// Each trial compiles and runs the model, so layers are tried in groups. The worst group is halved until it is one
// layer, which is spared. Independent errors add up as squares, which tells when the rest is worth a trial of its own.
std::vector<size_t> sensitive_layers(size_t count, double aim, double aim_for_one, const ErrorOf& error_of) {
  struct Group {
    std::vector<size_t> layers;
    double error;
  };
  std::vector<Group> groups;
  const auto add = [&](const std::vector<size_t>& layers) { groups.push_back({layers, error_of(layers)}); };
  const auto estimate = [&] {
    return std::accumulate(groups.begin(), groups.end(), 0.0,
                           [](double sum, const Group& each) { return std::hypot(sum, each.error); });
  };
  std::vector<size_t> lowered(count);
  std::iota(lowered.begin(), lowered.end(), 0);
  std::vector<size_t> spared;
  if (count > 0) add(lowered);
  const auto worst = [&] { return std::ranges::max_element(groups, {}, &Group::error); };
  const auto narrow_down = [&] {
    const std::vector<size_t> layers = worst()->layers;
    groups.erase(worst());
    if (layers.size() == 1) {
      spared.push_back(layers[0]);
      std::erase(lowered, layers[0]);
    } else {
      const auto middle = layers.begin() + std::ssize(layers) / 2;
      add({layers.begin(), middle});
      add({middle, layers.end()});
    }
  };
  const auto measure = [&] { return lowered.empty() ? 0 : groups.size() == 1 ? groups[0].error : error_of(lowered); };

  while (!groups.empty() && worst()->error > aim_for_one) narrow_down();
  double error = measure();
  while (error > aim) {
    // The estimate has been too low by this much.
    const double goal = aim * std::min(std::isfinite(error) ? estimate() / error : 1, 1.0);
    for (const size_t before = spared.size(); spared.size() == before || estimate() > goal;) narrow_down();
    error = measure();
  }
  return spared;
}

}  // namespace cntk::converter
