#include "builder/low_rank.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace cntk {
namespace {

/// A matrix is the sum, over these, of the outer product of `scaled` and `unit`.
struct Component {
  std::vector<double> scaled;
  std::vector<double> unit;
  double square = 0;  // of the length of `scaled`, which in the end is the singular value
};

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

void rotate(std::vector<double>& a, std::vector<double>& b, double cosine, double sine) {
  for (size_t i = 0; i < a.size(); ++i) b[i] = sine * std::exchange(a[i], cosine * a[i] - sine * b[i]) + cosine * b[i];
}

/// False if they were orthogonal already.
bool make_orthogonal(Component& a, Component& b) {
  constexpr double kTolerance = 1e-10;
  const double overlap = dot(a.scaled, b.scaled);
  if (!(overlap * overlap > kTolerance * kTolerance * a.square * b.square)) return false;
  const double cotangent = (b.square - a.square) / (2 * overlap);
  const double tangent = std::copysign(1.0, cotangent) / (std::abs(cotangent) + std::hypot(1.0, cotangent));
  const double cosine = 1 / std::hypot(1.0, tangent);
  rotate(a.scaled, b.scaled, cosine, cosine * tangent);
  rotate(a.unit, b.unit, cosine, cosine * tangent);
  a.square -= tangent * overlap;
  b.square += tangent * overlap;
  return true;
}

/// The one-sided Jacobi method. The largest component comes first.
void decompose(std::vector<Component>& components) {
  constexpr int kMostSweeps = 40;
  bool has_changed = true;
  for (int sweep = 0;; ++sweep) {
    for (Component& component : components) component.square = dot(component.scaled, component.scaled);
    std::ranges::stable_sort(components, std::greater{}, &Component::square);
    if (!std::exchange(has_changed, false) || sweep == kMostSweeps) return;
    for (size_t i = 0; i < components.size(); ++i) {
      for (size_t j = i + 1; j < components.size(); ++j) has_changed |= make_orthogonal(components[i], components[j]);
    }
  }
}

int64_t rank_for(const std::vector<Component>& components, double share, int64_t step) {
  std::vector<double> sums;
  for (const Component& component : components)
    sums.push_back((sums.empty() ? 0 : sums.back()) + std::sqrt(component.square));
  const int64_t needed = std::ranges::upper_bound(sums, share * sums.back()) - sums.begin() + 1;
  return std::min(round_up(needed, step), std::ssize(components));
}

/// U and V, row-major. The components run along the shorter axis.
std::pair<Tensor, Tensor> factors_of(const Tensor& matrix, double share, int64_t step) {
  const int64_t inputs = matrix.extents()[0];
  const int64_t outputs = matrix.extents()[1];
  const bool by_input = inputs <= outputs;
  const std::vector<double> elements = matrix.to_doubles();
  if (!std::ranges::all_of(elements, [](double x) { return std::isfinite(x); })) fail("its values are not finite");
  std::vector<Component> components(std::min(inputs, outputs));
  for (int64_t k = 0; k < std::ssize(components); ++k) {
    components[k].unit.resize(components.size());
    components[k].unit[k] = 1;
    for (int64_t i = 0; i < std::max(inputs, outputs); ++i)
      components[k].scaled.push_back(elements[by_input ? k * outputs + i : i * outputs + k]);
  }
  decompose(components);

  const int64_t rank = rank_for(components, share, step);
  Tensor u(DType::f64, {rank, outputs});
  Tensor v(DType::f64, {inputs, rank});
  for (int64_t k = 0; k < rank; ++k) {
    Component& component = components[k];
    const double root = std::sqrt(std::sqrt(component.square));
    for (double& x : component.unit) x *= root;
    for (double& x : component.scaled) x = root == 0 ? 0 : x / root;
    std::ranges::copy(by_input ? component.scaled : component.unit, u.data<double>() + k * outputs);
    for (int64_t i = 0; i < inputs; ++i)
      v.data<double>()[i * rank + k] = (by_input ? component.unit : component.scaled)[i];
  }
  return {u.converted(matrix.dtype()), v.converted(matrix.dtype())};
}

}  // namespace

bool is_matrix(const NetworkNode& node) {
  if (node.operation != "Parameter") return false;
  const Extents& extents = node.attributes.tensor("value").extents();
  return extents.size() == 2 && std::ranges::min(extents) > 1;
}

int64_t factorize(Network& network, int parameter, double share, int64_t step) {
  const NetworkNode whole = network.nodes[parameter];
  const auto [u, v] = factors_of(whole.attributes.tensor("value"), share, step);
  const auto named = [&](NetworkNode node, const std::string& suffix) {
    node.uid = whole.uid + suffix;
    node.name = whole.shown_name() + suffix;
    return node;
  };
  const auto add = [&](NetworkNode node) {
    network.nodes.push_back(std::move(node));
    return static_cast<int>(network.nodes.size()) - 1;
  };
  const int count = static_cast<int>(network.nodes.size());
  network.nodes[parameter] = named({.operation = "Parameter", .attributes = whole.attributes.with("value", u)}, "_U");
  const int right = add(named({.operation = "Parameter", .attributes = whole.attributes.with("value", v)}, "_V"));
  int products = 0;
  const auto times = [&](int left, int operand) {
    return add(named({.operation = "Times", .inputs = {left, operand}},
                     products++ == 0 ? "_SVD" : format("_SVD{}", products)));
  };
  for (int reader = 0; reader < count; ++reader) {
    std::vector<int> inputs = network.nodes[reader].inputs;
    if (std::ranges::count(inputs, parameter) == 0) continue;
    const bool is_plain_product = network.nodes[reader].operation == "Times" && inputs[1] != parameter &&
                                  network.nodes[reader].attributes.integer_or("outputRank", 1) == 1;
    if (is_plain_product) {
      inputs[1] = times(right, inputs[1]);
    } else {
      std::ranges::replace(inputs, parameter, times(parameter, right));
    }
    network.nodes[reader].inputs = std::move(inputs);
  }
  return u.extents()[0];
}

}  // namespace cntk
