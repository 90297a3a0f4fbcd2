// The C functions of libcntkeval. No exception leaves this file.
#include <algorithm>
#include <cstring>

#include "api/devices.h"
#include "api/load.h"
#include "api/session.h"
#include "base/error.h"
#include "base/file.h"
#include "base/version.h"
#include "cntk/eval.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the C header's
struct cntk_model {
  std::shared_ptr<const cntk::Model> model;
  std::string device;
  std::vector<cntk::Ints> shapes;
  std::vector<cntk_port> inputs, outputs;
};

struct cntk_session {
  cntk::Session session;
  std::vector<cntk::StepTime> times;
  cntk_node_time time;
};

struct cntk_state {
  cntk::State state;
  std::string saved;
};
// NOLINTEND(readability-identifier-naming)

namespace cntk {
namespace {

thread_local std::string last_message;
thread_local const char* last_error = "";

cntk_status report(cntk_status status, const char* prefix, const char* message) noexcept {
  try {
    last_error = last_message.assign(prefix).append(message).c_str();
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
  }
  return status;
}

template <class Work>
cntk_status guarded(const Work& work) noexcept {
  try {
    work();
    return CNTK_STATUS_OK;
  } catch (const Error& error) {
    constexpr std::array kStatuses{CNTK_STATUS_INVALID, CNTK_STATUS_UNSUPPORTED, CNTK_STATUS_DEVICE};
    return report(kStatuses[static_cast<size_t>(error.kind())], "", error.what());
  } catch (const std::bad_alloc&) {
    return report(CNTK_STATUS_OUT_OF_MEMORY, "", "out of memory");
  } catch (const std::exception& error) {
    return report(CNTK_STATUS_INTERNAL, "internal error: ", error.what());
  }
}

template <class T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("the argument '{}' is null", name);
  return *pointer;
}

/// A caller's structure, which may be that of an earlier or a later release.
template <class T>
T complete(const T* given) {
  T all{};
  if (given == nullptr) return all;
  if (given->struct_size < sizeof given->struct_size) fail("struct_size has not been set");
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->struct_size);
  if (bytes.find_first_not_of('\0', sizeof all) != std::string_view::npos)
    refuse("a field of a later release has been set");
  std::memcpy(&all, given, std::min(bytes.size(), sizeof all));
  return all;
}

DType dtype_of(cntk_type type, DType fallback) {
  if (type < CNTK_TYPE_DEFAULT || type > CNTK_TYPE_UINT64) fail("{} is not a type", static_cast<int>(type));
  return type == CNTK_TYPE_DEFAULT ? fallback : static_cast<DType>(type - 1);
}

constexpr cntk_type public_type(DType dtype) { return static_cast<cntk_type>(static_cast<int>(dtype) + 1); }
static_assert(public_type(DType::f32) == CNTK_TYPE_FLOAT32 && public_type(DType::i64) == CNTK_TYPE_INT64 &&
              public_type(DType::boolean) == CNTK_TYPE_BOOL && public_type(kLastDType) == CNTK_TYPE_UINT64);
static_assert(static_cast<int>(Layout::sequence) == CNTK_LAYOUT_SEQUENCE &&
              static_cast<int>(Batching::single) == CNTK_BATCHING_SINGLE);

std::vector<cntk_port> publish(const std::vector<Port>& ports, std::vector<Ints>& shapes) {
  std::vector<cntk_port> published;
  for (const Port& port : ports) {
    Ints& shape = shapes.emplace_back();
    for (const Dim& dim : port.type.shape) shape.push_back(dim.is_constant() ? dim.constant() : -1);
    published.push_back({port.name.c_str(), port.uid.c_str(), shape.data(), shape.size(), public_type(port.type.dtype),
                         static_cast<cntk_layout>(port.layout), port.sparse ? 1 : 0,
                         public_type(port.is_half ? DType::f16 : port.type.dtype)});
  }
  return published;
}

cntk_model* load(const ModelBytes& file, const std::string& source, const cntk_model_options& options) {
  const DType wanted = dtype_of(options.precision, DType::f32);
  if (wanted != DType::f32 && !is_half(wanted)) fail("the precision must be float32, float16 or bfloat16");
  LoadOptions request{.streaming = options.streaming != 0};
  if (options.precision != CNTK_TYPE_DEFAULT) request.precision = wanted;
  for (size_t i = 0; i < options.output_count; ++i)
    request.outputs.emplace_back(&required((&required(options.outputs, "outputs"))[i], "outputs"));
  std::unique_ptr<Device> device = open_device(options.device == nullptr ? "cpu" : options.device);

  auto handle = std::make_unique<cntk_model>();
  handle->device = device->name();
  handle->model = with_context(source, [&] { return load_model(file, std::move(device), request); });
  handle->inputs = publish(handle->model->description().inputs, handle->shapes);
  handle->outputs = publish(handle->model->description().outputs, handle->shapes);
  return handle.release();
}

}  // namespace
}  // namespace cntk

using cntk::complete;
using cntk::guarded;
using cntk::required;

const char* cntk_last_error() { return cntk::last_error; }

const char* cntk_version() { return cntk::version(); }

const char* cntk_describe_system() {
  thread_local std::string description;
  return guarded([] { description = cntk::describe_system(); }) == CNTK_STATUS_OK ? description.c_str()
                                                                                  : cntk_last_error();
}

cntk_status cntk_model_load(const char* path, const cntk_model_options* options, cntk_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    const cntk::MappedFile file(&required(path, "path"));
    *model = cntk::load({file.bytes(), file.owner(), cntk::side_files_of(path)}, path, complete(options));
  });
}

cntk_status cntk_model_load_memory(const void* bytes, size_t size, const cntk_model_options* options,
                                   cntk_model** model) {
  return guarded([&] {
    required(model, "model") = nullptr;
    *model = cntk::load({{&required(static_cast<const char*>(bytes), "bytes"), size}}, "the model", complete(options));
  });
}

void cntk_model_free(cntk_model* model) { delete model; }

size_t cntk_model_input_count(const cntk_model* model) { return model == nullptr ? 0 : model->inputs.size(); }

const cntk_port* cntk_model_input(const cntk_model* model, size_t index) {
  return index < cntk_model_input_count(model) ? &model->inputs[index] : nullptr;
}

size_t cntk_model_output_count(const cntk_model* model) { return model == nullptr ? 0 : model->outputs.size(); }

const cntk_port* cntk_model_output(const cntk_model* model, size_t index) {
  return index < cntk_model_output_count(model) ? &model->outputs[index] : nullptr;
}

cntk_status cntk_model_find_input(const cntk_model* model, const char* name, size_t* index) {
  return guarded(
      [&] { required(index, "index") = required(model, "model").model->find_input(&required(name, "name")); });
}

const char* cntk_model_device(const cntk_model* model) { return model == nullptr ? "" : model->device.c_str(); }

cntk_type cntk_model_precision(const cntk_model* model) {
  return model == nullptr ? CNTK_TYPE_DEFAULT : cntk::public_type(model->model->precision());
}

cntk_batching cntk_model_batching(const cntk_model* model) {
  return model == nullptr ? CNTK_BATCHING_SINGLE : static_cast<cntk_batching>(model->model->description().batching);
}

cntk_status cntk_session_create(const cntk_model* model, const cntk_session_options* options, cntk_session** session) {
  return guarded([&] {
    required(session, "session") = nullptr;
    const cntk_session_options all = complete(options);
    *session = new cntk_session{{required(model, "model").model, all.threads, all.profile != 0}};
  });
}

void cntk_session_free(cntk_session* session) { delete session; }

cntk_status cntk_session_set_input(cntk_session* session, size_t index, const cntk_tensor* data) {
  return guarded([&] {
    cntk::Session& own = required(session, "session").session;
    const cntk_tensor all = complete(&required(data, "data"));
    if (all.rank > 0) required(all.shape, "shape");
    const std::vector<cntk::Port>& ports = own.model().description().inputs;
    const cntk::DType type =
        cntk::dtype_of(all.type, index < ports.size() ? ports[index].type.dtype : cntk::DType::f32);
    const size_t starts = all.sequence_starts == nullptr ? 0 : all.sequence_count + 1;
    own.set_input(
        index, {type, all.values, {all.shape, all.rank}, {all.sequence_starts, starts}, all.row_starts, all.columns});
  });
}

cntk_status cntk_session_run(cntk_session* session) {
  return guarded([&] { required(session, "session").session.run(); });
}

cntk_status cntk_session_get_output(cntk_session* session, size_t index, cntk_tensor* data) {
  return guarded([&] {
    const size_t size = required(data, "data").struct_size;
    if (size < sizeof size) cntk::fail("struct_size has not been set");
    const cntk::TensorView view = required(session, "session").session.output(index);
    const cntk_tensor all{size,
                          view.values,
                          view.shape.data(),
                          view.shape.size(),
                          cntk::public_type(view.dtype),
                          view.sequence_starts.data(),
                          std::max<size_t>(view.sequence_starts.size(), 1) - 1};
    std::memcpy(data, &all, std::min(size, sizeof all));
  });
}

const cntk_node_time* cntk_session_node_time(cntk_session* session, size_t index) {
  if (guarded([&] {
        cntk_session& own = required(session, "session");
        own.times = own.session.profile();
      }) != CNTK_STATUS_OK ||
      index >= session->times.size())
    return nullptr;
  const cntk::StepTime& time = session->times[index];
  session->time = {time.label.c_str(), time.operation.c_str(), time.seconds, time.calls};
  return &session->time;
}

cntk_status cntk_state_create(const cntk_model* model, cntk_state** state) {
  return guarded([&] {
    required(state, "state") = nullptr;
    *state = new cntk_state{cntk::State(required(model, "model").model)};
  });
}

cntk_status cntk_state_copy(const cntk_state* state, cntk_state** copy) {
  return guarded([&] {
    required(copy, "copy") = nullptr;
    *copy = new cntk_state{required(state, "state").state};
  });
}

void cntk_state_reset(cntk_state* state) {
  if (state != nullptr) state->state.reset();
}

void cntk_state_free(cntk_state* state) { delete state; }

cntk_status cntk_state_save(cntk_state* state, const void** bytes, size_t* size) {
  return guarded([&] {
    cntk_state& own = required(state, "state");
    own.saved = own.state.save();
    required(bytes, "bytes") = own.saved.data();
    required(size, "size") = own.saved.size();
  });
}

cntk_status cntk_state_restore(cntk_state* state, const void* bytes, size_t size) {
  return guarded(
      [&] { required(state, "state").state.restore({&required(static_cast<const char*>(bytes), "bytes"), size}); });
}

cntk_status cntk_session_continue(cntk_session* session, cntk_state* const* states, size_t count) {
  return guarded([&] {
    if (count == 0) cntk::fail("there are no states");
    std::vector<cntk::State*> own;
    for (cntk_state* state : std::span(&required(states, "states"), count))
      own.push_back(&required(state, "states").state);
    required(session, "session").session.run(own);
  });
}
