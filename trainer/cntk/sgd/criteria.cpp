#include "sgd/criteria.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace cntk::sgd {

Totals since(Totals totals, const Totals& before) {
  for (size_t i = 0; i < before.size(); ++i)
    totals[i] = {totals[i].sum - before[i].sum, totals[i].samples - before[i].samples};
  return totals;
}

std::string decimal_text(double value, int decimals) {
  const bool needs_exponent = format("{:.{}g}", value, decimals).find('e') != std::string::npos;
  return needs_exponent ? format("{:.{}e}", value, decimals) : format("{:.{}f}", value, decimals);
}

Criteria::Criteria(const Network& network, const std::vector<int>& first, const std::vector<int>& rest) {
  for (const std::vector<int>& list : {first, rest}) {
    for (const int node : list) {
      if (std::ranges::count(nodes, node) != 0) continue;
      nodes.push_back(node);
      names.push_back(network.nodes[node].shown_name());
      operations.push_back(network.nodes[node].operation);
    }
  }
}

std::string Criteria::text(const Totals& totals, bool with_perplexity) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < names.size(); ++i) {
    const double mean = mean_of(totals[i]);
    const std::string value = names[i].ends_with('s') ? decimal_text(100 * mean, 3) + "%" : decimal_text(mean, 8);
    parts.push_back(format("{} = {} * {}", names[i], value, totals[i].samples));
    const bool is_entropy = operations[i] == "CrossEntropy" || operations[i].ends_with("CrossEntropyWithSoftmax");
    if (with_perplexity && is_entropy) parts.push_back(format("perplexity = {:.8f}", std::exp(mean)));
  }
  return join(parts, "; ");
}

}  // namespace cntk::sgd
