#include "converter/verify.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "api/devices.h"
#include "base/error.h"
#include "base/text.h"
#include "converter/trial.h"

namespace cntk::converter {
namespace {

/// A source and its conversion, side by side on the CPU.
class Comparison {
 public:
  Comparison(const Source& source, const Artifact& result, const Settings& settings)
      : before_(compile(source, settings.nodes), 0, false),
        after_(load_model(result.bytes(), open_device("cpu"),
                          {settings.format == Settings::Format::onnx ? std::vector<std::string>{} : settings.nodes}),
               0, false) {
    for (const Port& port : model().outputs) names.push_back(port.name);
    gaps_.resize(names.size());
    scales_.resize(names.size());
  }

  const ModelGraph& model() const { return before_.model().description(); }

  /// The result gets the sequences as one batch, unless the model mixes or pads them.
  void add(const Samples& samples) {
    size_t count = 1;
    for (const auto& [name, sample] : samples) count = std::max(count + 1, sample.starts.size()) - 1;
    if (count == 1 || model().batching == Batching::any) return add_call(samples);
    for (size_t i = 0; i < count; ++i) add_call(one_sequence(samples, i));
  }

  bool source_accepts(const Samples& samples) {
    try {
      results_of(before_, model().batching == Batching::any ? samples : one_sequence(samples, 0), names);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  double difference(size_t output) const { return gaps_[output] == 0 ? 0 : gaps_[output] / scales_[output]; }

  std::vector<std::string> names;

 private:
  static std::shared_ptr<const Model> compile(const Source& source, const std::vector<std::string>& nodes) {
    ModelGraph graph = lower(source, {nodes});
    const DType precision = graph.precision;
    return std::make_shared<const Model>(std::move(graph), open_device("cpu"), precision);
  }

  void add_call(const Samples& samples) {
    const auto expected = results_of(before_, samples, names);
    const auto found = with_context("the result", [&] { return results_of(after_, samples, names); });
    for (size_t output = 0; output < names.size(); ++output) {
      if (found[output].size() != expected[output].size()) gaps_[output] = HUGE_VAL;
      for (size_t i = 0; i < std::min(found[output].size(), expected[output].size()); ++i) {
        const double wanted = expected[output][i];
        const double got = found[output][i];
        if (std::isfinite(wanted)) scales_[output] = std::max(scales_[output], std::abs(wanted));
        if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
        gaps_[output] = std::isnan(got - wanted) ? HUGE_VAL : std::max(gaps_[output], std::abs(got - wanted));
      }
    }
  }

  Session before_, after_;
  std::vector<double> gaps_, scales_;
};

/// Goes back from an output for as long as an operand differs too.
std::string first_to_differ(const Source& source, Settings settings, const std::string& output, const Samples& samples,
                            double tolerance) {
  if (!source.network) return output;
  const Network& network = *source.network;
  int node = find_node(network, output);
  std::set<int> tried{node};
  const auto differs = [&](int candidate) {
    if (network.nodes[candidate].operation == "Input" || !tried.insert(candidate).second) return false;
    settings.nodes = {network.nodes[candidate].uid};
    const Artifact part = convert(source, settings, "");
    Comparison comparison(source, part, settings);
    comparison.add(samples);
    return comparison.difference(0) > tolerance;
  };
  for (;;) {
    const auto earlier = std::ranges::find_if(network.nodes[node].inputs, differs);
    if (earlier == network.nodes[node].inputs.end()) return unique_name(network, node);
    node = *earlier;
  }
}

}  // namespace

double verify(const Source& source, const Artifact& result, const Settings& settings, const std::string& data_path) {
  Comparison comparison(source, result, settings);
  const double tolerance = settings.precision.value_or(comparison.model().precision) == DType::f16 ? 2e-2 : 2e-4;
  double largest = 0;
  const auto check = [&](const Samples& samples) {
    comparison.add(samples);
    largest = 0;
    for (size_t output = 0; output < comparison.names.size(); ++output) {
      largest = std::max(largest, comparison.difference(output));
      if (largest <= tolerance) continue;
      fail(
          "the result differs from the source: {} is off by {:.2g} of its largest value, and the first node to differ "
          "is {}",
          quote(comparison.names[output]), largest,
          quote(first_to_differ(source, settings, comparison.names[output], samples, tolerance)));
    }
  };
  if (!data_path.empty()) {
    read_samples(data_path, comparison.model(), check);
    return largest;
  }
  for (const Ints& lengths : {Ints{9, 1, 14, 5}, Ints{7}}) {
    Samples samples = seeded_samples(comparison.model(), lengths, false);
    if (!comparison.source_accepts(samples)) samples = seeded_samples(comparison.model(), lengths, true);
    if (!comparison.source_accepts(samples))
      fail("the model does not accept random inputs; give --verify a file of real ones");
    check(samples);
  }
  return largest;
}

}  // namespace cntk::converter
