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

/// How far an output of the result is from the source's.
struct Deviation {
  /// The rows have `width` numbers, or none if that is not known.
  void add(const std::vector<double>& found, const std::vector<double>& expected, size_t width) {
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

  double largest() const { return gap == 0 ? 0 : gap / scale; }
  double typical() const { return errors == 0 ? 0 : std::sqrt(errors / squares); }

  double gap = 0, scale = 0, errors = 0, squares = 0;
  int64_t rows = 0, changed_rows = 0;  ///< in which another number is the largest
};

/// A source and its conversion, side by side on the CPU.
class Comparison {
 public:
  Comparison(const ModelSource& source, const Artifact& result, const Settings& settings)
      : before_(compile(source, settings.nodes), 0, false),
        after_(load_model(result.bytes(), open_device("cpu"),
                          {.outputs = settings.result_outputs(), .plugins = settings.plugins}),
               0, false) {
    for (const Port& port : model().outputs) names.push_back(port.name);
    deviations.resize(names.size());
  }

  const ModelGraph& model() const { return before_.model().description(); }

  /// The result gets the sequences as one batch, unless the model mixes or pads them.
  void add(const Samples& samples) {
    const size_t count = sequence_count(samples);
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

  std::vector<std::string> names;
  std::vector<Deviation> deviations;

 private:
  static std::shared_ptr<const Model> compile(const ModelSource& source, const std::vector<std::string>& nodes) {
    return compile_model(source, open_device("cpu"), {.outputs = nodes});
  }

  void add_call(const Samples& samples) {
    const auto expected = results_of(before_, samples, names);
    const auto found = with_context("the result", [&] { return results_of(after_, samples, names); });
    for (size_t output = 0; output < names.size(); ++output) {
      const Shape& shape = model().outputs[output].type.shape;
      const bool has_rows = shape.size() > 1 && shape.back().is_constant();
      deviations[output].add(found[output], expected[output], has_rows ? shape.back().constant() : 0);
    }
  }

  Session before_, after_;
};

/// Goes back from an output for as long as an operand differs too.
std::string first_to_differ(const ModelSource& source, Settings settings, const std::string& output,
                            const Samples& samples, double tolerance) {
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
    return comparison.deviations[0].largest() > tolerance;
  };
  for (;;) {
    const auto earlier = std::ranges::find_if(network.nodes[node].inputs, differs);
    if (earlier == network.nodes[node].inputs.end()) return unique_name(network, node);
    node = *earlier;
  }
}

}  // namespace

double verify(const ModelSource& source, const Artifact& result, const Settings& settings,
              const std::optional<DataSet>& data) {
  Comparison comparison(source, result, settings);
  const double tolerance = settings.precision.value_or(comparison.model().precision) == DType::f16 ? 2e-2 : 2e-4;
  double largest = 0;
  const auto check = [&](const Samples& samples) {
    comparison.add(samples);
    largest = 0;
    for (size_t output = 0; output < comparison.names.size(); ++output) {
      largest = std::max(largest, comparison.deviations[output].largest());
      if (largest <= tolerance) continue;
      fail(
          "the result differs from the source: {} is off by {:.2g} of its largest value, and the first node to differ "
          "is {}",
          quote(comparison.names[output]), largest,
          quote(first_to_differ(source, settings, comparison.names[output], samples, tolerance)));
    }
  };
  if (data) {
    data->for_each_batch(comparison.model(), check);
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

std::vector<std::string> measure_loss(const ModelSource& source, const Artifact& result, const Settings& settings,
                                      const DataSet& data) {
  Comparison comparison(source, result, settings);
  data.for_each_batch(comparison.model(), [&](const Samples& samples) { comparison.add(samples); });
  std::vector<std::string> lines;
  for (size_t output = 0; output < comparison.names.size(); ++output) {
    const Deviation& deviation = comparison.deviations[output];
    std::string& line = lines.emplace_back(format("{} on {}: ", quote(comparison.names[output]), data.name));
    line += std::isfinite(deviation.errors) ? format("the error is {:.2f}% (RMS)", deviation.typical() * 100)
                                            : "its size, or which numbers are finite, changes";
    if (deviation.rows > 0)
      line += format("; the top class changes in {} of {} rows", deviation.changed_rows, deviation.rows);
  }
  return lines;
}

}  // namespace cntk::converter
