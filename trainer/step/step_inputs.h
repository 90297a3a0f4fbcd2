#pragma once

#include "step/step_graph.h"

namespace cntk {

/// What a step is given: data, settings and the number of the step. It is taken in two stages, so that
/// the host's share of the work overlaps the last step on a GPU.
class StepInputs {
 public:
  StepInputs(const StepGraph& graph, const Device& device, Stream& stream, int threads);

  /// Checks and converts, and leaves alone what the last step reads. Returns the values of the inputs' symbols.
  Sizes prepare(const StepData& data, const StepSettings& settings, int64_t counter);
  /// Once the last step has ended: queues the copies, and sets each input's entry in `addresses`.
  void send(std::vector<const void*>& addresses);

 private:
  struct Parcel {
    const void* source = nullptr;
    size_t bytes = 0;
    Place place = Place::device;
    // In the host's memory and in the device's. Steps take turns, as the last one's copy may still be queued.
    std::array<Arena, 2> pinned, uploaded;
    Arena target;
  };

  void prepare_port(size_t index, const TensorView& data, Sizes& sizes);
  void stage(Parcel& parcel, const void* source, size_t bytes, Place place, bool on_gpu = false);
  void stage(int input, const void* source, size_t bytes, bool on_gpu = false);
  const void* deliver(Parcel& parcel);

  const StepGraph& graph_;
  const Device& device_;
  Stream& stream_;
  std::unique_ptr<Stream> uploads_;  // null if the device reads the host's memory in place
  std::unique_ptr<Device> host_;
  std::vector<Feed> feeds_;
  std::map<int, Parcel> parcels_;  // by the position of the input
  Ints continues_;
  Ints scalars_;  // the settings and then the counter, eight bytes for each
  Parcel scalar_parcel_;
  size_t turn_ = 0;
};

}  // namespace cntk
