#include "converter/verify.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "api/devices.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "converter/layers.h"
#include "converter/trial.h"

namespace cntk::converter {
namespace {

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

/// Empty if they are just the outputs.
Names stand_ins(const ModelSource& source, const Settings& settings) {
  if (!settings.precision || settings.precision == DType::f32 || !keeps_names(source, settings)) return {};
  Names outputs = settings.nodes;
  if (outputs.empty()) {
    for (const onnx::Declaration& output : source.onnx->graph().outputs()) outputs.push_back(output.name());
  }
  const Names compared = values_to_compare(*source.onnx, outputs);
  return compared == outputs ? Names{} : compared;
}

Names or_else(const Names& names, const Names& otherwise) { return names.empty() ? otherwise : names; }

Tolerance tolerance_of(const Settings& settings, const ModelGraph& source) {
  const DType precision = settings.precision.value_or(source.precision);
  const double usual = precision == DType::i8 ? 0.25 : precision == DType::f16 ? 2e-2 : 2e-4;
  return {settings.tolerance.value_or(usual), precision == DType::i8};
}

/// The sequences make one call, unless the model mixes or pads them.
std::vector<Samples> calls_for(const ModelGraph& model, const Samples& samples) {
  const size_t count = sequence_count(samples);
  if (count == 1 || model.batching == Batching::any) return {samples};
  std::vector<Samples> calls;
  for (size_t i = 0; i < count; ++i) calls.push_back(one_sequence(samples, i));
  return calls;
}

/// A source and its conversion, side by side on the CPU.
class Comparison {
 public:
  Comparison(const ModelSource& source, const Artifact& result, const Settings& settings)
      : stand_ins_(stand_ins(source, settings)),
        before_(compile_source(source, or_else(stand_ins_, settings.nodes)), 0, false),
        after_(load_model(result.bytes(), open_device("cpu"),
                          {.outputs = or_else(stand_ins_, settings.result_outputs()), .plugins = settings.plugins}),
               0, false) {
    names = names_of(model().outputs);
    deviations.resize(names.size());
  }

  const ModelGraph& model() const { return before_.model().description(); }
  bool has_stand_ins() const { return !stand_ins_.empty(); }

  void add(const Samples& samples) {
    for (const Samples& call : calls_for(model(), samples)) {
      const auto expected = results_of(before_, call, names);
      const auto found = with_context("the result", [&] { return results_of(after_, call, names); });
      for (size_t output = 0; output < names.size(); ++output) {
        const Shape& shape = model().outputs[output].type.shape;
        const bool has_rows = shape.size() > 1 && shape.back().is_constant();
        deviations[output].add(found[output], expected[output], has_rows ? shape.back().constant() : 0);
      }
    }
  }

  Names names;
  std::vector<Deviation> deviations;

 private:
  Names stand_ins_;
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

std::string loss_of(const std::string& name, const Deviation& deviation, const DataSet& data) {
  std::string line = format("{} on {}: ", quote(name), data.name);
  line += std::isfinite(deviation.errors) ? format("the error is {:.2f}% (RMS)", deviation.typical() * 100)
                                          : "its size, or which numbers are finite, changes";
  if (deviation.rows > 0)
    line += format("; the top class changes in {} of {} rows", deviation.changed_rows, deviation.rows);
  return line;
}

}  // namespace

std::shared_ptr<const Model> compile_source(const ModelSource& source, const Names& nodes) {
  return compile_model(source, open_device("cpu"), {nodes});
}

DataSet seeded_data(const ModelSource& source, const Names& nodes) {
  const auto generate = [&source, nodes](const ModelGraph& model, const std::function<void(const Samples&)>& use) {
    Session session(compile_source(source, nodes), 0, false);
    const ModelGraph& whole = session.model().description();
    const auto is_accepted = [&](const Samples& samples) {
      try {
        results_of(session, calls_for(whole, samples)[0], names_of(whole.outputs));
        return true;
      } catch (const Error&) {
        return false;
      }
    };
    for (const Ints& lengths : {Ints{9, 1, 14, 5}, Ints{7}}) {
      const bool as_counts = !is_accepted(seeded_samples(whole, lengths, false));
      if (as_counts && !is_accepted(seeded_samples(whole, lengths, true)))
        fail("the model does not accept random inputs; give --verify a file of real ones");
      use(seeded_samples(model, lengths, as_counts));
    }
  };
  return {"seeded inputs", generate};
}

std::string compare(const ModelSource& source, const Artifact& result, const Settings& settings, const DataSet& data,
                    bool enforces) {
  Comparison comparison(source, result, settings);
  const Tolerance tolerance = tolerance_of(settings, comparison.model());
  const auto worst = [&] {
    const auto error_of = [&](const Deviation& deviation) { return tolerance.error_of(deviation); };
    return std::ranges::max_element(comparison.deviations, {}, error_of) - comparison.deviations.begin();
  };
  data.for_each_batch(comparison.model(), [&](const Samples& samples) {
    comparison.add(samples);
    const std::string& name = comparison.names[worst()];
    const double largest = comparison.deviations[worst()].largest();
    if (!enforces || tolerance.is_typical || largest <= tolerance.limit) return;
    fail(
        "the result differs from the source: {} is off by {:.2g} of its largest value, and the first node to differ is "
        "{}",
        quote(name), largest, quote(first_to_differ(source, settings, name, samples, tolerance.limit)));
  });

  const Deviation& deviation = comparison.deviations[worst()];
  if (enforces && tolerance.error_of(deviation) > tolerance.limit) {
    fail("{}. The limit is {:.3g}%; --tolerance sets another", loss_of(comparison.names[worst()], deviation, data),
         tolerance.limit * 100);
  }
  std::string report = tolerance.is_typical ? "" : format("; the largest difference is {:.2g}", deviation.largest());
  if (comparison.has_stand_ins())
    report += "\n  outputs that follow a choice, such as TopK, were judged by the last layers before it";
  for (size_t output = 0; tolerance.is_typical && output < comparison.names.size(); ++output)
    report += "\n  " + loss_of(comparison.names[output], comparison.deviations[output], data);
  return report;
}

Reference::Reference(const ModelSource& source, const Settings& settings, const DataSet& data)
    : stand_ins_(stand_ins(source, settings)) {
  constexpr int kMostBatches = 4;
  Session session(compile_source(source, or_else(stand_ins_, settings.nodes)), 0, false);
  const ModelGraph& model = session.model().description();
  names_ = names_of(model.outputs);
  tolerance_ = tolerance_of(settings, model);
  int batches = 0;
  data.for_each_batch(model, [&](const Samples& samples) {
    if (batches++ >= kMostBatches) return;
    for (const Samples& call : calls_for(model, samples)) calls_.emplace_back(call, results_of(session, call, names_));
  });
}

double Reference::seconds_of(const ModelSource& trial) const {
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 30;
  constexpr double kEnoughSeconds = 0.5;
  Session session(compile_source(trial, stand_ins_), 1, false);
  std::vector<double> best(calls_.size(), HUGE_VAL);
  const Stopwatch all;
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && all.seconds() < kEnoughSeconds); ++run) {
    for (size_t i = 0; i < calls_.size(); ++i) {
      const std::vector<Tensor> fed = feed(session, calls_[i].first);
      const Stopwatch one;
      session.run();
      best[i] = std::min(best[i], one.seconds());
    }
  }
  return std::reduce(best.begin(), best.end());
}

double Reference::error_of(const ModelSource& trial) const {
  std::vector<Deviation> deviations(names_.size());
  Session session(compile_source(trial, stand_ins_), 0, false);
  for (const auto& [samples, expected] : calls_) {
    std::vector<std::vector<double>> found;
    try {
      found = results_of(session, samples, names_);
    } catch (const Error& error) {
      // An overflow can lead to an index or a size that is out of range.
      if (error.kind() == Error::Kind::device) throw;
      return HUGE_VAL;
    }
    for (size_t i = 0; i < names_.size(); ++i) deviations[i].add(found[i], expected[i], 0);
  }
  double worst = 0;
  for (const Deviation& deviation : deviations) worst = std::max(worst, tolerance_.error_of(deviation));
  return worst;
}

}  // namespace cntk::converter
