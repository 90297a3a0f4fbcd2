#include "api/load.h"

#include <algorithm>

#include "base/budget.h"
#include "base/error.h"
#include "base/inputs.h"
#include "formats/onnx/reader.h"
#include "formats/stored_size.h"
#include "ops/scan.h"
#include "passes/kv_cache.h"
#include "passes/streaming.h"
#include "plugins/operations.h"

namespace cntk {
namespace {

/// Of a plan that was made for this build and device, if it may be used.
std::optional<plan::Compiled> compiled_part(const ModelBytes& file, const Device& device, const LoadOptions& options) {
  if (!plan::recognises(file.bytes)) return std::nullopt;
  const plan::File saved(file.bytes, file.owner);
  if (!saved.was_made_for(device.name())) return std::nullopt;
  std::optional<plan::Compiled> compiled = options.trusts_plan ? saved.trusted() : saved.sealed();
  if (!compiled && file.warn) {
    saved.source();  // Damage there is the only thing to report.
    file.warn("the plan is compiled again, because it was not made with this user's key, or has changed since");
  }
  return compiled;
}

bool serves(const plan::Compiled& compiled, const Device& device, const LoadOptions& options) {
  const ModelGraph& model = compiled.variants[0].model;
  const DType wanted = options.precision.value_or(model.precision);
  const bool same_outputs =
      options.outputs.empty() || std::ranges::equal(options.outputs, model.outputs, {}, {}, &Port::name);
  return same_outputs && !options.streaming &&
         compiled.precision == (device.runs_layers_in(wanted) ? wanted : computed_as(wanted));
}

bool has_recurrence(const Graph& graph) {
  return std::ranges::any_of(sorted_nodes(graph.outputs), [](const NodePtr& node) { return node->is(op::scan); });
}

/// Returns the obstacle, if there is one.
std::string try_streaming(ModelGraph& graph, bool is_optional) {
  try {
    ModelGraph streaming = graph;
    carry_state_between_calls(streaming);
    graph = std::move(streaming);
    return "";
  } catch (const Error& error) {
    if (!is_optional) throw;
    return looks_along_sequences(graph.graph) || has_recurrence(graph.graph) ? error.what() : "";
  }
}

Request request_of(const LoadOptions& options) { return {options.outputs, options.precision.has_value()}; }

using Reader = std::function<ModelSource()>;

/// `keep` is called if the model may have to be read again, and gives what does that.
std::shared_ptr<Model> compile(ModelSource source, const std::function<Reader()>& keep, bool keeping_is_free,
                               std::unique_ptr<Device> device, const LoadOptions& options) {
  const Request request = request_of(options);
  ModelGraph graph =
      source.onnx ? onnx::lower_or_declare(*source.onnx, source.side_files, request) : lower(source, request);
  std::unique_ptr<Retranslator> retranslator;
  if (source.onnx && (keeping_is_free || Retranslator::is_needed(source, graph, request)))
    retranslator = std::make_unique<Retranslator>(keep(), request, onnx::optional_inputs(*source.onnx, request));
  source = {};

  const bool is_decoder = options.streaming && !options.streaming_is_optional && has_presents(graph);
  const bool streams = options.streaming && !is_decoder && !graph.graph.outputs.empty();
  const std::string obstacle = streams ? try_streaming(graph, options.streaming_is_optional) : "";
  const DType precision = options.precision.value_or(graph.precision);
  auto model = std::make_shared<Model>(std::move(graph), std::move(device), precision, std::move(retranslator));
  if (streams) model->obstacle_to_streaming = obstacle;
  if (is_decoder) model->stream_as_decoder();
  return model;
}

/// Bytes that have no owner are copied.
Reader reader_of(const ModelBytes& file) {
  FileBytes kept(file.bytes, file.owner);
  if (!file.owner) {
    const auto copy = std::make_shared<std::string>(file.bytes);
    kept = {*copy, copy};
  }
  return [kept, side_files = file.side_files] {
    expect_unchanged(kept);
    return read_source(kept, side_files);
  };
}

std::shared_ptr<Model> read_and_compile(const ModelBytes& file, std::unique_ptr<Device> device,
                                        const LoadOptions& options) {
  if (std::optional<plan::Compiled> compiled = compiled_part(file, *device, options);
      compiled && serves(*compiled, *device, options)) {
    auto retranslator = std::make_unique<Retranslator>(
        reader_of(file), request_of(options),
        compiled->has_optional_inputs ? std::nullopt : std::optional(std::vector<Port>{}));
    return std::make_shared<Model>(std::move(*compiled), std::move(device), std::move(retranslator));
  }
  // The source is gone before the caller's bytes are, so they need no real owner.
  const FileBytes bytes(file.bytes, file.owner ? file.owner : std::make_shared<int>());
  return compile(
      with_plugins(read_source(bytes, file.side_files), options.plugins), [&] { return reader_of(file); },
      file.owner != nullptr, std::move(device), options);
}

std::shared_ptr<const Model> within_budget(int64_t stored_bytes, const std::function<std::shared_ptr<Model>()>& load) {
  const Budget budget(Budget::for_loading(stored_bytes));
  const std::shared_ptr<Model> model = load();
  model->stored_bytes = stored_bytes + budget.side_file_bytes();
  return model;
}

}  // namespace

ModelSource with_plugins(ModelSource source, const std::vector<std::string>& paths) {
  const Plugins plugins(paths);
  if (source.network) attach_plugins(*source.network, plugins);
  return source;
}

std::shared_ptr<const Model> load_model(const ModelBytes& file, std::unique_ptr<Device> device,
                                        const LoadOptions& options) {
  return within_budget(std::ssize(file.bytes), [&] { return read_and_compile(file, std::move(device), options); });
}

std::shared_ptr<const Model> compile_model(const ModelSource& source, std::unique_ptr<Device> device,
                                           const LoadOptions& options) {
  const auto keep = [&]() -> Reader { return [source] { return source; }; };
  return within_budget(stored_size(source), [&] { return compile(source, keep, false, std::move(device), options); });
}

}  // namespace cntk
