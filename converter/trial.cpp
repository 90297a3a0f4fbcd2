#include "converter/trial.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/text.h"

namespace cntk::converter {
namespace {

constexpr std::string_view kLengths = "_lengths";

int64_t row_size(const Tensor& tensor) { return element_count(std::span(tensor.extents()).subspan(1)); }

Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count) {
  Extents extents = tensor.extents();
  extents[0] = count;
  return Tensor::copy_of(tensor.data<double>() + first * row_size(tensor), DType::f64, extents, DType::f64);
}

Tensor lengths_of(const Sample& sample) {
  Ints lengths(sample.starts.size());
  std::adjacent_difference(sample.starts.begin(), sample.starts.end(), lengths.begin());
  return Tensor::of({lengths.begin() + 1, lengths.end()});
}

Tensor padded(const Sample& sample) {
  const Ints lengths = lengths_of(sample).to_ints();
  Extents extents = sample.values.extents();
  extents[0] = std::ranges::max(lengths);
  const int64_t width = row_size(sample.values);
  extents.insert(extents.begin(), std::ssize(lengths));
  const Tensor result = Tensor::filled(DType::f64, extents, 0);
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    std::copy_n(sample.values.data<double>() + sample.starts[i] * width, lengths[i] * width,
                result.data<double>() + i * extents[1] * width);
  }
  return result;
}

}  // namespace

std::vector<Tensor> feed(Session& session, const Samples& samples) {
  std::vector<Tensor> fed;
  for (const Port& port : session.model().description().inputs) {
    const bool is_lengths = !samples.contains(port.name) && port.name.ends_with(kLengths);
    const auto found = samples.find(is_lengths ? port.name.substr(0, port.name.size() - kLengths.size()) : port.name);
    if (found == samples.end()) fail("the result has an input {} that the source lacks", quote(port.name));
    const Sample& sample = found->second;
    const bool has_time_axis = port.type.shape.size() > sample.values.extents().size();
    const Tensor& tensor = fed.emplace_back(is_lengths      ? lengths_of(sample)
                                            : has_time_axis ? padded(sample)
                                                            : sample.values);
    TensorView view{tensor.dtype(), tensor.data(), tensor.extents()};
    if (port.layout == Layout::sequence) view.sequence_starts = sample.starts;
    session.set_input(fed.size() - 1, view);
  }
  return fed;
}

Samples seeded_samples(const ModelGraph& model, const Ints& lengths, bool as_counts) {
  constexpr int64_t kFreeSize = 33;
  std::mt19937 random(lengths.size());
  Samples samples;
  for (const Port& port : model.inputs) {
    Sample& sample = samples[port.name];
    Extents extents;
    for (const Dim& dim : port.type.shape)
      extents.push_back(dim.is_constant() ? dim.constant() : extents.empty() ? lengths[0] : kFreeSize);
    if (port.layout != Layout::tensor) {
      sample.starts = {0};
      for (const int64_t length : lengths)
        sample.starts.push_back(sample.starts.back() + (port.layout == Layout::sequence ? length : 1));
      extents[0] = sample.starts.back();
    }
    sample.values = Tensor::filled(DType::f64, extents, as_counts && !port.sparse ? 1 : 0);
    const std::span values(sample.values.data<double>(), sample.values.size());
    if (port.sparse && !extents.empty()) {
      const int64_t width = row_size(sample.values);
      for (int64_t row = 0; row < extents[0]; ++row) values[row * width + random() % width] = 1;
    } else if (!as_counts) {
      std::ranges::generate(values, [&] { return static_cast<float>(random() % 4001) / 1024 - 1.953125; });
    }
  }
  return samples;
}

size_t sequence_count(const Samples& samples) {
  size_t count = 1;
  for (const auto& [name, sample] : samples) count = std::max(count + 1, sample.starts.size()) - 1;
  return count;
}

Samples one_sequence(const Samples& samples, size_t index) {
  Samples one = samples;
  for (auto& [name, sample] : one) {
    if (sample.starts.empty()) continue;
    const int64_t length = sample.starts[index + 1] - sample.starts[index];
    sample = {rows_of(sample.values, sample.starts[index], length), {0, length}};
  }
  return one;
}

std::vector<std::vector<double>> results_of(Session& session, const Samples& samples,
                                            const std::vector<std::string>& outputs) {
  const std::vector<Tensor> fed = feed(session, samples);
  session.run();
  const std::vector<Port>& ports = session.model().description().outputs;
  const auto output = [&](size_t index) {
    const TensorView view = session.output(index);
    return Tensor::copy_of(view.values, view.dtype, {view.shape.begin(), view.shape.end()}, DType::f64);
  };
  // Outputs keep their order, and an export puts the lengths of each straight after it.
  std::vector<std::vector<double>> results;
  for (size_t index = 0; results.size() < outputs.size(); ++index) {
    const Tensor values = output(index);
    const std::string lengths_name = outputs[results.size()] + std::string(kLengths);
    const bool is_padded =
        ports.size() > outputs.size() && index + 1 < ports.size() && ports[index + 1].name.starts_with(lengths_name);
    std::vector<double>& numbers = results.emplace_back(is_padded ? std::vector<double>{} : values.to_doubles());
    if (!is_padded) continue;
    const int64_t width = element_count(std::span(values.extents()).subspan(2));
    const double* first = values.data<double>();
    for (const int64_t length : output(++index).to_ints()) {
      numbers.insert(numbers.end(), first, first + length * width);
      first += row_size(values);
    }
  }
  return results;
}

void warm_up(Session& session, const Ints& lengths) {
  const Model& model = session.model();
  const Samples samples = seeded_samples(model.description(), lengths, true);
  try {
    const std::vector<Tensor> fed = feed(session, samples);
    session.run();
    if (model.optional_sparse_input() < 0) return;
    const Port& port = model.description().inputs[model.optional_sparse_input()];
    const Sample& sample = samples.at(port.name);
    const Ints empty_rows(sample.starts.back() + 1);
    session.set_input(model.optional_sparse_input(),
                      {DType::f32, nullptr, sample.values.extents(), sample.starts, empty_rows.data()});
    session.run();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid) throw;
  }
}

}  // namespace cntk::converter
