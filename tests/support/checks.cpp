#include "support/checks.h"

#include <algorithm>
#include <cmath>

#include "api/devices.h"
#include "base/error.h"
#include "graph/operation.h"

namespace cntk::test {

testing::AssertionResult is_close(const Tensor& found, const Tensor& expected, double tolerance) {
  if (found.extents() != expected.extents())
    return testing::AssertionFailure() << "the shape is " << to_string(found.extents()) << ", not "
                                       << to_string(expected.extents());
  const std::vector<double> got = found.to_doubles();
  const std::vector<double> wanted = expected.to_doubles();
  double scale = 0;
  for (const double value : wanted) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ||
        std::abs(got[i] - wanted[i]) <= tolerance * scale)
      continue;
    return testing::AssertionFailure() << "element " << i << " of " << to_string(found.extents()) << " is " << got[i]
                                       << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult fails_with(std::string_view text, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    return testing::AssertionResult(std::string_view(error.what()).find(text) != std::string_view::npos)
           << error.what();
  }
  return testing::AssertionFailure() << "it did not fail";
}

std::vector<Tensor> run(Session& session, const Feeds& feeds) {
  const ModelGraph& model = session.model().description();
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const Tensor& tensor = feeds.tensors[port.position];
    TensorView view{tensor.dtype(), tensor.data(), tensor.extents()};
    if (port.offsets >= 0)
      view.sequence_starts = std::span(feeds.tensors[port.offsets].data<int64_t>(), feeds.tensors[port.offsets].size());
    session.set_input(i, view);
  }
  session.run();
  std::vector<Tensor> results;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const TensorView view = session.output(i);
    results.push_back(Tensor::copy_of(view.values, view.dtype, {view.shape.begin(), view.shape.end()}, view.dtype));
  }
  return results;
}

int count_of(const Graph& graph, std::string_view operation) {
  int count = 0;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    count += node->operation().name == operation ? 1 : 0;
    if (node->attributes().has("body")) count += count_of(node->attributes().graph("body"), operation);
  }
  return count;
}

std::string why_no_gpu() {
  try {
    open_device("gpu");
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace cntk::test
