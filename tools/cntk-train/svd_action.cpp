#include <algorithm>
#include <regex>
#include <sstream>

#include "action.h"
#include "base/file_system.h"
#include "base/text.h"
#include "builder/low_rank.h"
#include "sgd/keys.h"
#include "sgd/models.h"

namespace cntk::sgd {
namespace {

/// The matrices whose whole name a pattern matches, and the share of their singular values to keep.
struct Group {
  std::string pattern;
  double share;
  SourcePlace place;
};

std::vector<Group> groups_of(const Config& command, Log& log) {
  constexpr double kUsualShare = 0.4;
  if (const std::optional<Setting> pattern = command.find("nodeNameRegex"))
    return {{pattern->text(), Keys(command, log).number("keepRatio", kUsualShare, Range::kFraction), pattern->place()}};
  const Setting file = command.at("SVDConfig");
  const SourceText text = located(file.place(), [&] { return SourceText::read(file.path()); });
  std::vector<Group> groups;
  for (size_t begin = 0, end = 0; (end = text.chars().find('\n', begin)) != std::string::npos; begin = end + 1) {
    std::istringstream line(text.chars().substr(begin, end - begin));
    Group group{.place = text.place_at(begin)};
    if (!(line >> group.pattern)) continue;
    if (!(line >> group.share) || group.share < 0 || group.share > 1)
      fail_located(group.place.describe("expected a pattern, and a share from 0 to 1"));
    groups.push_back(group);
  }
  if (groups.empty()) fail("{}: the file is empty: it holds no patterns", file.path());
  return groups;
}

std::vector<int> matrices_of(const Network& network, const std::string& pattern) {
  std::vector<int> nodes;
  try {
    const std::regex expression(pattern);
    for (int i = 0; i < std::ssize(network.nodes); ++i) {
      if (is_matrix(network.nodes[i]) && std::regex_match(network.nodes[i].shown_name(), expression))
        nodes.push_back(i);
    }
  } catch (const std::regex_error& error) {
    fail("{} is not a regular expression: {}", quote(pattern), error.what());
  }
  if (nodes.empty()) fail("no matrix's name matches {}", quote(pattern));
  return nodes;
}

/// Replaces weight matrices by products of two thin ones.
class Svd final : public Action {
 public:
  Svd(const Config& command, Log& log)
      : log_(log),
        model_(model_path(command)),
        result_(command.at("outputModelPath").path()),
        groups_(groups_of(command, log)),
        step_(Keys(command, log).integer("alignedSize", kUsualStep, 1)) {}

  void check() override {
    if (!file_exists(model_)) return log_skipped(model_, log_);
    log_.line(format("{} matrices will be decomposed.", shares_in(load_network(model_)).size()));
  }

  void run() override {
    Network network = load_network(model_);
    for (const auto& [node, share] : shares_in(network)) {
      const std::string name = network.nodes[node].shown_name();
      const Extents sizes = network.nodes[node].attributes.tensor("value").extents();
      const int64_t rank = with_context(name, [&] { return factorize(network, node, share, step_); });
      log_.line(format(
          "SVD of {} [{} x {}]: keeping {} singular values, and {:.1f}% of the parameters", name, sizes[1], sizes[0],
          rank, 100.0 * static_cast<double>(rank * (sizes[0] + sizes[1])) / static_cast<double>(element_count(sizes))));
    }
    for (const std::string& note : save_network(network, result_)) log_.line(note);
    log_.line("Written to " + result_);
  }

 private:
  static constexpr int64_t kUsualStep = 8;

  /// A matrix belongs to the first group that matches it.
  std::map<int, double> shares_in(const Network& network) const {
    std::map<int, double> shares;
    for (const Group& group : groups_) {
      for (const int node : located(group.place, [&] { return matrices_of(network, group.pattern); }))
        shares.emplace(node, group.share);
    }
    return shares;
  }

  Log& log_;
  std::string model_;
  std::string result_;
  std::vector<Group> groups_;
  int64_t step_;
};

}  // namespace

std::unique_ptr<Action> make_svd(const Config& command, Context& context) {
  return std::make_unique<Svd>(command, context.log);
}

}  // namespace cntk::sgd
