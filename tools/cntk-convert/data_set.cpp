#include "data_set.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/producer.h"
#include "input/input.h"

namespace cntk::converter {
namespace {

using Use = std::function<void(const Samples&)>;

constexpr int64_t kSequencesAtATime = 16;

input::Port described(const Port& port) {
  Ints shape;
  for (const Dim& dim : port.type.shape) shape.push_back(dim.is_constant() ? dim.constant() : -1);
  return {port.name, port.uid, shape, port.type.dtype, static_cast<input::Port::Layout>(port.layout)};
}

Sample sample_of(const data::StreamData& stream, const input::Port& port) {
  Extents extents = stream.sample;
  if (extents.size() < port.shape.size()) extents.insert(extents.begin(), stream.rows());
  const int64_t width = element_count(stream.sample);
  if (element_count(extents) != stream.rows() * width)
    fail("the input {} takes one sample at a time", quote(port.name));
  const Tensor values = Tensor::filled(DType::f64, extents, 0);
  for (int64_t row = 0, entry = 0; entry < stream.value_count(); ++entry) {
    while (stream.is_sparse() && entry == stream.row_starts[row + 1]) ++row;
    values.data<double>()[stream.is_sparse() ? row * width + stream.columns[entry] : entry] += stream.value_at(entry);
  }
  return {values, port.layout == input::Port::Layout::tensor ? Ints{} : stream.sequence_starts};
}

void use_sequences(const input::Input& file, const std::vector<input::Port>& ports, const Use& use) {
  const bool varies = std::ranges::any_of(ports, [](const input::Port& port) {
    return port.layout == input::Port::Layout::tensor || std::ranges::count(port.sample(), -1) != 0;
  });
  const data::BatchLimit limit{.sequences = varies ? 1 : kSequencesAtATime};
  Samples samples;
  for (data::Batch batch = file.reader->read(limit); batch.size() > 0; batch = file.reader->read(limit)) {
    for (size_t i = 0; i < ports.size(); ++i) samples[ports[i].name] = sample_of(batch.streams[i], ports[i]);
    use(samples);
  }
  if (samples.empty()) fail("{}: there are no samples", file.name);
}

/// Arrays may hold more samples than fit in memory at once, or than a model with a fixed batch takes.
void use_arrays(const input::Input& file, const std::vector<input::Port>& ports, const Use& use) {
  const auto use_all = [&](const std::vector<Tensor>& arrays) {
    Samples samples;
    for (size_t i = 0; i < ports.size(); ++i) samples[ports[i].name] = {arrays[i].converted(DType::f64)};
    use(samples);
  };
  const size_t rank = ports.empty() ? 0 : ports[0].shape.size();
  if (rank < 2 || rank != file.arrays[0].extents().size() || ports[0].shape[0] == 0) return use_all(file.arrays);
  const int64_t step = ports[0].shape[0] > 0 ? ports[0].shape[0] : kSequencesAtATime;
  if (file.array_rows() == 0) fail("there are no samples");
  for (int64_t row = 0; row < file.array_rows(); row += step) use_all(file.array_part(ports, row, step));
}

}  // namespace

DataSet data_set_in(const std::string& path, const input::Options& options, const ModelSource& source) {
  const auto read = [path, &options, producer = producer_of(source), headings = headings_of(source)](
                        const ModelGraph& model, const Use& use) {
    input::Purpose purpose{
        .prefers_sequences = true,
        .producer = [&] { return producer; },
        .headings = [&](const std::string& name) { return headings.contains(name) ? headings.at(name) : ""; }};
    std::ranges::transform(model.inputs, std::back_inserter(purpose.inputs), described);
    const input::Input file = input::open_input(path, options, purpose);
    if (file.reader) return use_sequences(file, purpose.inputs, use);
    with_context(path, [&] { use_arrays(file, purpose.inputs, use); });
  };
  return {path, read};
}

}  // namespace cntk::converter
