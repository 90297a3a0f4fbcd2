#include "converter/trial.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/arrays.h"
#include "data/formats/csv.h"
#include "data/formats/ctf.h"
#include "data/formats/paths.h"

namespace cntk::converter {
namespace {

constexpr std::string_view kLengths = "_lengths";
constexpr int64_t kSequencesAtATime = 16;

int64_t row_size(const Tensor& tensor) { return element_count(std::span(tensor.extents()).subspan(1)); }

Tensor rows_of(const Tensor& tensor, int64_t first, int64_t count) {
  Extents extents = tensor.extents();
  extents[0] = count;
  return Tensor::copy_of(tensor.data<double>() + first * row_size(tensor), DType::f64, extents, DType::f64);
}

Sample sample_of(const data::StreamData& stream, const Port& port) {
  Extents extents = stream.sample;
  if (extents.size() < port.type.shape.size()) extents.insert(extents.begin(), stream.rows());
  const int64_t width = element_count(stream.sample);
  if (element_count(extents) != stream.rows() * width)
    fail("the input {} takes one sample at a time", quote(port.name));
  const Tensor values = Tensor::filled(DType::f64, extents, 0);
  for (int64_t row = 0, entry = 0; entry < stream.value_count(); ++entry) {
    while (stream.is_sparse() && entry == stream.row_starts[row + 1]) ++row;
    values.data<double>()[stream.is_sparse() ? row * width + stream.columns[entry] : entry] += stream.value_at(entry);
  }
  return {values, port.layout == Layout::tensor ? Ints{} : stream.sequence_starts};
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

/// Arrays may hold more samples than fit in memory at once, or than a model with a fixed batch takes.
void use_in_batches(const Samples& all, const ModelGraph& model, const std::function<void(const Samples&)>& use) {
  const Port& first = model.inputs.at(0);
  const Extents& given = all.at(first.name).values.extents();
  if (given.size() < 2 || given.size() != first.type.shape.size() || first.type.shape[0] == 0) return use(all);
  const Dim& batch = first.type.shape[0];
  const int64_t step = batch.is_constant() ? batch.constant() : kSequencesAtATime;
  if (given[0] == 0) fail("there are no samples");
  for (int64_t row = 0; row < given[0]; row += step) {
    Samples part = all;
    for (const Port& port : model.inputs) {
      Tensor& values = part.at(port.name).values;
      if (!port.type.shape.empty() && !values.extents().empty() && values.extents()[0] == given[0] &&
          (port.type.shape[0] == batch || !port.type.shape[0].is_constant())) {
        values = rows_of(values, row, std::min(step, given[0] - row));
      }
    }
    use(part);
  }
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

void read_samples(const std::string& path, const ModelGraph& model, const std::function<void(const Samples&)>& use) {
  std::vector<data::StreamRequest> requests;
  for (const Port& port : model.inputs) {
    data::StreamRequest& request =
        requests.emplace_back(data::StreamRequest{.names = {port.name, port.uid}, .wide = true});
    for (const Dim& dim : port.type.shape) request.sample.push_back(dim.is_constant() ? dim.constant() : -1);
    if (!request.sample.empty() && request.sample[0] < 0) request.sample.erase(request.sample.begin());
  }
  Samples samples;
  std::unique_ptr<data::Reader> reader;
  const std::string extension = data::extension_of(path);
  if (extension == ".npz" || extension == ".npy") {
    const data::Arrays arrays = extension == ".npz" ? data::read_npz(path, [](const std::string&) { return true; })
                                                    : data::Arrays{{model.inputs.at(0).name, data::read_npy(path)}};
    if (std::ranges::all_of(model.inputs, [](const Port& port) { return port.layout == Layout::tensor; })) {
      for (const data::StreamRequest& request : requests)
        samples[request.names[0]] = {data::array_for(arrays, request).converted(DType::f64)};
      return with_context(path, [&] { use_in_batches(samples, model, use); });
    }
    reader = data::open_arrays(arrays, requests, {});
  } else {
    reader = extension == ".csv" ? data::open_csv(data::Lines(path), requests, {}, {})
                                 : data::open_ctf(data::Lines(path), requests, {});
  }
  const bool varies =
      std::ranges::any_of(requests, [](const data::StreamRequest& request) { return request.size() < 0; }) ||
      std::ranges::count(model.inputs, Layout::tensor, &Port::layout) != 0;
  const data::BatchLimit limit{.sequences = varies ? 1 : kSequencesAtATime};
  for (data::Batch batch = reader->read(limit); batch.size() > 0; batch = reader->read(limit)) {
    for (size_t i = 0; i < requests.size(); ++i)
      samples[model.inputs[i].name] = sample_of(batch.streams[i], model.inputs[i]);
    use(samples);
  }
  if (samples.empty()) fail("{}: there are no samples", path);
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
