// The C functions for the library as a whole, and for models.
#include "api/devices.h"
#include "api/load.h"
#include "base/stopwatch.h"
#include "base/version.h"
#include "c/handles.h"
#include "graph/open_size.h"

namespace cntk {
namespace {

static_assert(static_cast<int>(Layout::sequence) == CNTK_LAYOUT_SEQUENCE &&
              static_cast<int>(Batching::single) == CNTK_BATCHING_SINGLE);

LoadOptions load_options(const cntk_model_options& options) {
  const DType wanted = options.precision == CNTK_TYPE_TFLOAT32 ? DType::f32 : dtype_of(options.precision, DType::f32);
  if (wanted != DType::f32 && !is_half(wanted)) fail("the precision must be float32, TF32, float16 or bfloat16");
  LoadOptions request{.streaming = options.streaming != CNTK_STREAMING_OFF,
                      .streaming_is_optional = options.streaming == CNTK_STREAMING_IF_POSSIBLE,
                      .trusts_plan = options.trust_plan != 0};
  if (options.precision != CNTK_TYPE_DEFAULT) request.precision = wanted;
  request.outputs = texts_of(options.outputs, options.output_count, "outputs");
  request.plugins = texts_of(options.plugins, options.plugin_count, "plugins");
  return request;
}

cntk_model* load(ModelBytes file, const std::string& source, const cntk_model_options* options) {
  const CallersLog log{complete(options).log, complete(options).log_context};
  file.warn = [&](const std::string& message) { log(CNTK_LOG_WARNING, source + ": " + message); };
  return new_model(source, options, [&](std::unique_ptr<Device> device, const LoadOptions& request) {
    return load_model(file, std::move(device), request);
  });
}

}  // namespace

PublicPort::PublicPort(const Port& port) : parts_(std::make_unique<Parts>(port.name, port.uid)) {
  auto& [name, uid, shape, published] = *parts_;
  for (const Dim& dim : port.type.shape) shape.push_back(dim.is_constant() ? dim.constant() : -1);
  published = {name.c_str(),
               uid.c_str(),
               shape.data(),
               shape.size(),
               public_type(port.type.dtype),
               static_cast<cntk_layout>(port.layout),
               port.sparse ? 1 : 0,
               public_type(port.is_half ? DType::f16 : port.type.dtype),
               is_any_shape(port.type.shape) ? 1 : 0};
}

cntk_model* new_model(const std::string& source, const cntk_model_options* given, const ModelMaker& make) {
  const Stopwatch timer;
  const cntk_model_options options = complete(given);
  const LoadOptions request = load_options(options);
  std::unique_ptr<Device> device = open_device(options.device == nullptr ? "cpu" : options.device);
  const bool wants_tf32 = options.precision == CNTK_TYPE_TFLOAT32;
  if (wants_tf32) device->allow_tf32();

  auto handle = std::make_unique<cntk_model>();
  handle->device = device->name();
  handle->log = {options.log, options.log_context};
  handle->model = with_context(source, [&] { return make(std::move(device), request); });
  for (const Port& port : handle->model->callers_ports().inputs) handle->inputs.emplace_back(port);
  for (const Port& port : handle->model->callers_ports().outputs) handle->outputs.emplace_back(port);

  const DType used = handle->model->precision();
  if (const DType wanted = request.precision.value_or(used);
      wanted != used || wants_tf32 != handle->model->device().uses_tf32()) {
    handle->log(CNTK_LOG_WARNING, format("{}: {} has no {}, so products are computed in {}", source, handle->device,
                                         wants_tf32 ? "TF32" : name_of(wanted), name_of(used)));
  }
  handle->log(CNTK_LOG_INFO, format("{}: loaded for {} in {:.1f} ms", source, handle->device, timer.milliseconds()));
  return handle.release();
}

}  // namespace cntk

using cntk::guarded;
using cntk::required;

const char* cntk_last_error() { return cntk::last_error; }

const char* cntk_version() { return cntk::version(); }

const char* cntk_describe_system() {
  thread_local std::string description;
  return guarded([] { description = cntk::describe_system(); }) == CNTK_STATUS_OK ? description.c_str()
                                                                                  : cntk_last_error();
}

int cntk_gpu_count() {
  int count = 0;
  guarded([&] { count = cntk::gpu_count(); });
  return count;
}

cntk_status cntk_model_load(const char* path, const cntk_model_options* options, cntk_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    const cntk::MappedFile file(&required(path, "path"));
    *model = cntk::load({file.bytes(), file.owner(), cntk::side_files_of(path)}, path, options);
  });
}

cntk_status cntk_model_load_memory(const void* bytes, size_t size, const cntk_model_options* options,
                                   cntk_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    *model = cntk::load({{&required(static_cast<const char*>(bytes), "bytes"), size}}, "the model", options);
  });
}

void cntk_model_free(cntk_model* model) { cntk::free_handle(model); }

size_t cntk_model_input_count(const cntk_model* model) { return model == nullptr ? 0 : model->inputs.size(); }

const cntk_port* cntk_model_input(const cntk_model* model, size_t index) {
  return index < cntk_model_input_count(model) ? model->inputs[index].get() : nullptr;
}

const cntk_port* cntk_model_optional_input(const cntk_model* model, size_t index) {
  const cntk_port* found = nullptr;
  guarded([&] {
    const std::span<const cntk::Port> ports = required(model, "model").model->optional_inputs();
    if (model->model->decoder() != nullptr) return;
    const std::scoped_lock lock(model->mutex);
    while (model->optional_inputs.size() < ports.size())
      model->optional_inputs.emplace_back(ports[model->optional_inputs.size()]);
    if (index < ports.size()) found = model->optional_inputs[index].get();
  });
  return found;
}

size_t cntk_model_output_count(const cntk_model* model) { return model == nullptr ? 0 : model->outputs.size(); }

const cntk_port* cntk_model_output(const cntk_model* model, size_t index) {
  return index < cntk_model_output_count(model) ? model->outputs[index].get() : nullptr;
}

cntk_status cntk_model_find_input(const cntk_model* model, const char* name, size_t* index) {
  return guarded(
      [&] { required(index, "index") = required(model, "model").model->find_callers_input(&required(name, "name")); });
}

const char* cntk_model_device(const cntk_model* model) { return model == nullptr ? "" : model->device.c_str(); }

cntk_type cntk_model_precision(const cntk_model* model) {
  if (model == nullptr) return CNTK_TYPE_DEFAULT;
  return model->model->device().uses_tf32() ? CNTK_TYPE_TFLOAT32 : cntk::public_type(model->model->precision());
}

cntk_batching cntk_model_batching(const cntk_model* model) {
  return model == nullptr ? CNTK_BATCHING_SINGLE : static_cast<cntk_batching>(model->model->description().batching);
}
