#include "step/step_inputs.h"

#include <algorithm>
#include <cstring>

#include "api/devices.h"
#include "base/text.h"

namespace cntk {
namespace {

/// A parcel of so many bytes crosses to the device while the last step still runs.
constexpr size_t kLarge = 256 << 10;

void set_size(Sizes& sizes, const Dim& dim, int64_t size) {
  if (dim.is_constant()) return;
  const std::string symbol = dim.to_string();
  if (sizes.has(symbol) && sizes.get(symbol) != size) {
    fail("it has {} {}, but an earlier input has {}", size, symbol == kBatch ? "sequences" : "along " + quote(symbol),
         sizes.get(symbol));
  }
  sizes.set(symbol, size);
}

}  // namespace

StepInputs::StepInputs(const StepGraph& graph, const Device& device, Stream& stream, int threads)
    : graph_(graph),
      device_(device),
      stream_(stream),
      uploads_(device.shares_host_memory() ? nullptr : device.open_stream(threads)),
      host_(open_device("cpu")),
      feeds_(graph.model.inputs.size()),
      scalars_(graph.settings.size() + 1) {}

void StepInputs::stage(Parcel& parcel, const void* source, size_t bytes, Place place, bool on_gpu) {
  parcel.source = source;
  parcel.bytes = bytes;
  parcel.place = place;
  if (!uploads_ || bytes == 0) return;
  const Place between = on_gpu || bytes >= kLarge ? place : Place::host;
  Arena& kept = (between == Place::host ? parcel.pinned : parcel.uploaded)[turn_];
  kept.reserve(bytes, between, stream_);
  parcel.source = kept.data();
  if (between == Place::host && !on_gpu) {
    std::memcpy(kept.data(), source, bytes);
    return;
  }
  if (on_gpu) uploads_->follow(nullptr);
  uploads_->copy(kept.data(), source, bytes);
  uploads_->synchronize();
}

void StepInputs::stage(int input, const void* source, size_t bytes, bool on_gpu) {
  const bool stays = graph_.model.graph.inputs[input].attributes().flag("host");
  stage(parcels_[input], source, bytes, stays ? Place::host : Place::device, on_gpu);
}

const void* StepInputs::deliver(Parcel& parcel) {
  if (!uploads_) return parcel.source;
  parcel.target.reserve(parcel.bytes, parcel.place, stream_);
  if (parcel.place == Place::device) {
    stream_.copy(parcel.target.data(), parcel.source, parcel.bytes);
  } else {
    std::copy_n(static_cast<const std::byte*>(parcel.source), parcel.bytes, parcel.target.data());
  }
  return parcel.target.data();
}

void StepInputs::prepare_port(size_t index, const TensorView& data, Sizes& sizes) {
  const std::vector<Port>& ports = graph_.model.inputs;
  const Port& port = ports[index];
  Feed& feed = feeds_[index];
  feed.assign(port, data, port.sparse_starts >= 0, data.on_gpu ? device_ : *host_, stream_);
  if (port.layout == Layout::sequence) {
    set_size(sizes, Dim::symbol(std::string(kBatch)), std::ssize(feed.sequence_starts) - 1);
    const size_t first = std::ranges::find(ports, port.offsets, &Port::offsets) - ports.begin();
    if (!std::ranges::equal(feed.sequence_starts, feeds_[first].sequence_starts))
      fail("it shares a sequence axis with {}, but their sequences differ in length", quote(ports[first].name));
    stage(port.offsets, feed.sequence_starts.data(), feed.sequence_starts.size_bytes());
  }
  for (size_t axis = 0; axis < feed.extents.size(); ++axis) set_size(sizes, port.type.shape[axis], feed.extents[axis]);
  stage(port.position, data.on_gpu ? data.values : feed.values.address(), feed.entries * size_of(port.type.dtype),
        data.on_gpu);
  if (!feed.is_sparse) return;
  set_size(sizes, graph_.model.graph.inputs[port.position].dim(0), feed.entries);
  stage(port.sparse_starts, feed.row_starts.address(), (feed.extents[0] + 1) * sizeof(int64_t));
  stage(port.sparse_indices, feed.columns.address(), feed.entries * sizeof(int64_t));
}

Sizes StepInputs::prepare(const StepData& data, const StepSettings& settings, int64_t counter) {
  const ModelGraph& model = graph_.model;
  if (data.inputs.size() != feeds_.size()) fail("expected {} inputs, found {}", feeds_.size(), data.inputs.size());
  Sizes sizes;
  for (size_t i = 0; i < feeds_.size(); ++i)
    with_context("input " + quote(model.inputs[i].name), [&] { prepare_port(i, data.inputs[i], sizes); });

  if (model.continues >= 0) {
    continues_ = data.continues.empty() ? Ints(sizes.get(kBatch), -1) : data.continues;
    if (std::ssize(continues_) != sizes.get(kBatch))
      fail("{} sequences are said to begin or go on, but there are {}", continues_.size(), sizes.get(kBatch));
    stage(model.continues, continues_.data(), continues_.size() * sizeof(int64_t));
  }

  for (size_t i = 0; i < graph_.settings.size(); ++i) {
    const double number = graph_.settings[i].read(settings);
    convert(&number, DType::f64, 1, &scalars_[i], model.graph.inputs[graph_.settings[i].input].dtype(), 1, 1);
  }
  scalars_.back() = counter;
  stage(scalar_parcel_, scalars_.data(), scalars_.size() * sizeof(int64_t), Place::device);
  return sizes;
}

void StepInputs::send(std::vector<const void*>& addresses) {
  const ModelGraph& model = graph_.model;
  for (auto& [position, parcel] : parcels_) addresses[position] = deliver(parcel);
  const auto* scalar = static_cast<const int64_t*>(deliver(scalar_parcel_));
  for (const TrainingModule::Setting& setting : graph_.settings) addresses[setting.input] = scalar++;
  if (model.call_counter >= 0) addresses[model.call_counter] = scalar;
  turn_ = 1 - turn_;
}

}  // namespace cntk
