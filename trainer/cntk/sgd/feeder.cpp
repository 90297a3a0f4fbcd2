#include "sgd/feeder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "converter/network_edits.h"
#include "data/loader/randomizer.h"

namespace cntk::sgd {
namespace {

/// Features come before labels, and each as they were declared.
std::vector<int> inputs_behind(const Network& network, const std::vector<int>& nodes) {
  std::vector<int> inputs = converter::in_order(network, nodes);
  std::erase_if(inputs, [&](int node) { return network.nodes[node].operation != "Input"; });
  // Every input is tagged as a feature unless it says otherwise.
  std::vector<bool> is_scored(network.nodes.size(), network.tagged("output").empty());
  for (const int node : converter::in_order(network, network.tagged("output"))) is_scored[node] = true;
  const auto is_label = [&](int node) {
    return !is_scored[node] || std::ranges::count(network.tagged("label"), node) != 0 ||
           lower_case(network.nodes[node].name).starts_with("label");
  };
  std::ranges::sort(inputs, {}, [&](int node) { return std::pair(is_label(node), node); });
  return inputs;
}

std::vector<loader::ReaderSettings::Input> described(const Network& network, const std::vector<int>& inputs) {
  std::vector<loader::ReaderSettings::Input> all;
  for (const int input : inputs) {
    const Attributes& attributes = network.nodes[input].attributes;
    Ints sample(attributes.ints("shape").rbegin(), attributes.ints("shape").rend());
    for (int64_t& size : sample) size = size > 0 ? size : -1;
    all.push_back({unique_name(network, input), sample,
                   attributes.dtype("dtype") == DType::f64 ? DType::f64 : DType::f32,
                   attributes.text_or("headings", "")});
  }
  return all;
}

}  // namespace

void check_reader(const loader::ReaderSettings& reader, const Network& network, const std::vector<int>& nodes) {
  reader.check(described(network, inputs_behind(network, nodes)));
}

Feeder::Feeder(const loader::ReaderSettings& reader, const Network& network, const std::vector<int>& nodes, int threads)
    : stops_after_sweep_(reader.stops_after_sweep()) {
  const std::vector<int> inputs = inputs_behind(network, nodes);
  loader::ReaderSettings::Opened opened = reader.open(described(network, inputs), threads);
  order_ = std::move(opened.order);
  for (size_t i = 0; i < inputs.size(); ++i) {
    streams_[network.nodes[inputs[i]].uid] = opened.streams[i];
    if (std::ranges::count(network.tagged("feature"), inputs[i]) != 0) features_.push_back(opened.streams[i]);
    if (order_->data().streams()[opened.streams[i]].storage == data::StreamRequest::Storage::sparse)
      sparse_inputs_.push_back(inputs[i]);
  }
}

Feeder::~Feeder() = default;

void Feeder::record_headings(Network& network) const {
  for (NetworkNode& node : network.nodes) {
    if (node.operation != "Input" || !streams_.contains(node.uid)) continue;
    const std::string& headings = order_->data().streams()[streams_.at(node.uid)].headings;
    if (!headings.empty()) node.attributes.set("headings", headings);
  }
}

loader::Prefetcher Feeder::read(const loader::Cursor& from, loader::Stretch stretch) {
  stretch.end_sweep = std::min(stretch.end_sweep, sweep_limit(from.next));
  return loader::Prefetcher({*order_, from, stretch});
}

int64_t Feeder::sweep_limit(const loader::Position& from) const {
  return stops_after_sweep_ && from == loader::Position{.sweep = from.sweep} ? from.sweep + 1 : INT64_MAX;
}

loader::Cursor Feeder::end_of(const loader::Stretch& stretch) { return loader::Packer(*order_, {}, stretch).skip(); }

void Feeder::check_lengths(const data::Batch& batch, const Port& port, const Port& leader) const {
  const data::StreamData& stream = batch.streams[streams_.at(port.uid)];
  const data::StreamData& leading = batch.streams[streams_.at(leader.uid)];
  const bool is_sequence = port.layout == Layout::sequence;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (stream.length(i) == (is_sequence ? leading.length(i) : 1)) continue;
    fail("{}: the sequence {} has {} samples of {}, but {}", order_->data().name(), quote(batch.ids[i]),
         stream.length(i), quote(port.name),
         is_sequence ? cntk::format("{} of {}, which shares its axis; give one of them a DynamicAxis of its own",
                                    leading.length(i), quote(leader.name))
                     : "that input takes one");
  }
}

std::vector<TensorView> Feeder::views(const loader::Minibatch& minibatch, const std::vector<Port>& ports) {
  std::vector<TensorView> all(ports.size());
  shapes_.resize(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const data::StreamData& stream = minibatch.batch.streams[streams_.at(ports[i].uid)];
    const Port& leader = *std::ranges::find(ports, ports[i].offsets, &Port::offsets);
    check_lengths(minibatch.batch, ports[i], leader);
    shapes_[i] = {stream.rows(), element_count(stream.sample)};
    all[i] = {.dtype = stream.dtype(),
              .values = stream.data(),
              .shape = shapes_[i],
              .sequence_starts = stream.sequence_starts,
              .row_starts = stream.is_sparse() ? stream.row_starts.data() : nullptr,
              .columns = stream.columns.data()};
  }
  return all;
}

int64_t Feeder::feature_samples(const loader::Minibatch& minibatch) const {
  int64_t most = 0;
  for (const size_t stream : features_) most = std::max(most, minibatch.batch.streams[stream].rows());
  return most;
}

double fraction_done(const loader::Minibatch& minibatch, const loader::Stretch& stretch, int64_t begin) {
  const double done = stretch.end_sample == INT64_MAX ? minibatch.sweeps - static_cast<double>(stretch.end_sweep - 1)
                                                      : static_cast<double>(minibatch.after.samples - begin) /
                                                            static_cast<double>(stretch.end_sample - begin);
  return std::clamp(done, 0.0, 1.0);
}

}  // namespace cntk::sgd
