#include "api/load.h"

#include <algorithm>

#include "passes/streaming.h"

namespace cntk {
namespace {

bool serves(const plan::Compiled& compiled, const Device& device, const LoadOptions& options) {
  const ModelGraph& model = compiled.variants[0].model;
  const DType wanted = options.precision.value_or(model.precision);
  const bool same_outputs =
      options.outputs.empty() || std::ranges::equal(options.outputs, model.outputs, {}, {}, &Port::name);
  return same_outputs && !options.streaming &&
         compiled.precision == (device.multiplies_in_half() ? wanted : computed_as(wanted));
}

}  // namespace

std::shared_ptr<const Model> load_model(const ModelBytes& file, std::unique_ptr<Device> device,
                                        const LoadOptions& options) {
  const Request request{options.outputs, options.precision.has_value()};
  if (plan::recognises(file.bytes)) {
    if (const plan::File saved(file.bytes, file.owner); saved.was_made_for(device->name())) {
      plan::Compiled compiled = saved.compiled();
      if (serves(compiled, *device, options))
        return std::make_shared<const Model>(std::move(compiled), std::move(device));
    }
  }
  // The source is gone before the caller's bytes are, so they need no real owner.
  const FileBytes bytes(file.bytes, file.owner ? file.owner : std::make_shared<int>());
  ModelGraph graph = lower(read_source(bytes, file.side_files), request);
  if (options.streaming) carry_state_between_calls(graph);
  const DType precision = options.precision.value_or(graph.precision);
  return std::make_shared<const Model>(std::move(graph), std::move(device), precision);
}

}  // namespace cntk
