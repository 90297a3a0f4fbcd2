// The twelve functions of CNTK's own C interface. They stand on our public one.
#include <span>

#include "base/text.h"
#include "c/boundary.h"
#include "cntk/compat/CNTKLibraryC.h"
#include "cntk/compat/detail/engine.h"

namespace cntk::compat {
namespace {

struct Handle {
  Network network;
  int gpu;
  Nodes outputs = network.roots();
  Nodes arguments = network.arguments(outputs);
  Evaluators evaluators;
};

struct Refusal : std::runtime_error {
  Refusal(int32_t status, const std::string& message) : std::runtime_error(message), code(status) {}
  int32_t code;
};

template <class Work>
CNTK_StatusCode status_of(const Work& work) noexcept {
  CNTK_StatusCode status{};
  try {
    work();
  } catch (const std::exception& error) {
    const auto* refusal = dynamic_cast<const Refusal*>(&error);
    status.value = refusal != nullptr ? refusal->code : CNTK_ERROR_INTERNAL_ERROR;
    const char* exhaustion = exhaustion_message(error);
    std::string_view(exhaustion != nullptr ? exhaustion : error.what())
        .copy(status.description, sizeof status.description - 1);
  }
  return status;
}

template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw Refusal(CNTK_ERROR_NULL_POINTER, format("the argument '{}' is null", name));
  return *pointer;
}

Handle& handle_of(CNTK_ModelHandle model) {
  if (model == nullptr) throw Refusal(CNTK_ERROR_INVALID_HANDLE, "the model is null");
  return *static_cast<Handle*>(model);
}

/// Zeroed. Callers give it back through functions that don't know its type.
template <class T>
T* new_array(size_t count) {
  void* memory = std::calloc(std::max<size_t>(count, 1), sizeof(T));
  if (memory == nullptr) throw std::bad_alloc();
  return static_cast<T*>(memory);
}

/// An array whose element i is set by fill(element, i). Nothing is left of it if that throws.
template <class T, class Fill>
T* filled_array(size_t count, void (*clean)(T*), const Fill& fill) {
  T* array = new_array<T>(count);
  try {
    for (size_t i = 0; i < count; ++i) fill(array[i], i);
    return array;
  } catch (...) {
    for (size_t i = 0; i < count; ++i) clean(array + i);
    std::free(array);
    throw;
  }
}

CNTK_Shape new_shape(const std::vector<size_t>& sizes) {
  const CNTK_Shape shape{new_array<uint32_t>(sizes.size()), static_cast<uint32_t>(sizes.size())};
  std::ranges::copy(sizes, shape.value);
  return shape;
}

Ints sizes_of(const CNTK_Shape& shape) {
  const std::span sizes(shape.size == 0 ? nullptr : &given(shape.value, "shape"), shape.size);
  return {sizes.begin(), sizes.end()};
}

std::string name_among(const Network& network, const Nodes& nodes, size_t node) {
  const std::string name = network[node].name;
  const auto has_name = [&](size_t other) { return network[other].name == name; };
  return std::ranges::count_if(nodes, has_name) == 1 ? name : network[node].uid;
}

size_t find_among(const Network& network, const Nodes& nodes, const CNTK_Variable& variable, std::string_view role) {
  const std::string_view name = &given(variable.name, "name");
  std::vector<std::string> names;
  for (const size_t node : nodes) {
    if (network[node].name == name || network[node].uid == name) return node;
    names.push_back(network.shown_name(node));
  }
  fail("the model has no {} {}; the nearest are {}", role, quote(name), nearest_names(name, names));
}

void describe(const Network& network, const Nodes& nodes, CNTK_Variable*& variables, uint32_t& count) {
  constexpr size_t kFreeDimension = -3;
  variables = filled_array(nodes.size(), CNTK_CleanVariable, [&](CNTK_Variable& variable, size_t i) {
    const std::string name = name_among(network, nodes, nodes[i]);
    variable.name = new_array<char>(name.size() + 1);
    name.copy(variable.name, name.size());
    std::vector<size_t> sizes;
    for (const int64_t size : sample_shape(network.port(nodes[i])))
      sizes.insert(sizes.begin(), size < 0 ? kFreeDimension : size);
    variable.shape = new_shape(sizes);
  });
  count = nodes.size();
}

Sequences sequence_of(const Network& network, size_t node, const CNTK_Value& value, bool reset) {
  const Ints sizes = sizes_of(value.shape);
  Ints sample = sample_shape(network.port(node));
  if (product(sample) < 0 && sizes.size() >= sample.size())
    sample.assign(sizes.rend() - std::ssize(sample), sizes.rend());
  return Sequences::single(network.shown_name(node), &given(value.data, "data"), element_count(sizes), sample, reset);
}

void copy_result(const Sequences& result, const std::string& name, CNTK_Value& value) {
  const size_t room = element_count(sizes_of(value.shape));
  if (room != result.size())
    fail("the output {} has {} values, but its buffer has {}", quote(name), result.size(), room);
  result.copy_to(&given(value.data, "data"));
}

}  // namespace
}  // namespace cntk::compat

using namespace cntk::compat;  // NOLINT(google-build-using-namespace): these functions can't be inside it

CNTK_StatusCode CNTK_AllDevices(CNTK_DeviceDescriptor** devices, uint32_t* size) {
  return status_of([&] {
    const uint32_t gpus = cntk_gpu_count();
    given(size, "size") = gpus + 1;
    auto*& all = given(devices, "devices");
    all = new_array<CNTK_DeviceDescriptor>(gpus + 1);
    for (uint32_t id = 0; id < gpus; ++id) all[id] = {CNTK_DeviceKind_GPU, id};
  });
}

CNTK_StatusCode CNTK_DefaultDevice(CNTK_DeviceDescriptor* device) {
  return status_of(
      [&] { given(device, "device") = {cntk_gpu_count() > 0 ? CNTK_DeviceKind_GPU : CNTK_DeviceKind_CPU, 0}; });
}

CNTK_StatusCode CNTK_LoadModel(const char* path, const CNTK_DeviceDescriptor* device, CNTK_ModelHandle* model) {
  return status_of([&] {
    given(model, "model") = nullptr;
    const bool on_gpu = device != nullptr && device->kind != CNTK_DeviceKind_CPU;
    if (on_gpu && std::cmp_greater_equal(device->id, cntk_gpu_count()))
      cntk::fail_device("there is no gpu:{}; this machine has:\n{}", device->id, cntk_describe_system());
    *model = new Handle{Network(&given(path, "path")), on_gpu ? static_cast<int>(device->id) : -1};
  });
}

CNTK_StatusCode CNTK_CloneModel(CNTK_ModelHandle model, CNTK_ParameterCloningMethod /*method*/, bool /*flattened*/,
                                CNTK_ModelHandle* clone) {
  return status_of([&] {
    const Handle& original = handle_of(model);
    given(clone, "clone") = nullptr;
    *clone = new Handle{original.network, original.gpu};
  });
}

void CNTK_ReleaseModel(CNTK_ModelHandle model) { delete static_cast<Handle*>(model); }

CNTK_StatusCode CNTK_GetModelArgumentsInfo(CNTK_ModelHandle model, CNTK_Variable** arguments, uint32_t* count) {
  return status_of([&] {
    const Handle& own = handle_of(model);
    describe(own.network, own.arguments, given(arguments, "arguments"), given(count, "count"));
  });
}

CNTK_StatusCode CNTK_GetModelOutputsInfo(CNTK_ModelHandle model, CNTK_Variable** outputs, uint32_t* count) {
  return status_of([&] {
    const Handle& own = handle_of(model);
    describe(own.network, own.outputs, given(outputs, "outputs"), given(count, "count"));
  });
}

CNTK_StatusCode CNTK_EvaluateSequence(CNTK_ModelHandle model, const CNTK_Variable* inputs, const CNTK_Value* values,
                                      const bool* resets, uint32_t input_count, const CNTK_Variable* outputs,
                                      uint32_t output_count, CNTK_Value** results) {
  return status_of([&] {
    Handle& own = handle_of(model);
    const bool allocates = given(results, "results") == nullptr;
    Feeds feeds;
    for (uint32_t i = 0; i < input_count; ++i) {
      const size_t node = find_among(own.network, own.arguments, (&given(inputs, "inputs"))[i], "input");
      feeds[node] = sequence_of(own.network, node, (&given(values, "values"))[i], (&given(resets, "resets"))[i]);
    }
    Nodes wanted;
    for (const CNTK_Variable& output : std::span(&given(outputs, "outputs"), output_count))
      wanted.push_back(find_among(own.network, own.outputs, output, "output"));

    Evaluator& evaluator = own.evaluators.get(own.network, wanted, own.gpu, 0);
    const std::vector<Sequences> computed = evaluator.run(feeds);
    if (!allocates) {
      for (size_t i = 0; i < computed.size(); ++i)
        copy_result(computed[i], outputs[i].name, given(results[i], "results"));
      return;
    }
    *results = filled_array(computed.size(), CNTK_CleanValue, [&](CNTK_Value& value, size_t i) {
      value.shape = new_shape(padded_shape(computed[i], evaluator.output_layout(i)));
      value.data = new_array<float>(computed[i].size());
      computed[i].copy_to(value.data);
    });
  });
}

void CNTK_ReleaseArray(void* array) { std::free(array); }

void CNTK_CleanVariable(CNTK_Variable* variable) {
  if (variable == nullptr) return;
  std::free(std::exchange(variable->name, nullptr));
  CNTK_CleanShape(&variable->shape);
}

void CNTK_CleanValue(CNTK_Value* value) {
  if (value == nullptr) return;
  std::free(std::exchange(value->data, nullptr));
  CNTK_CleanShape(&value->shape);
}

void CNTK_CleanShape(CNTK_Shape* shape) {
  if (shape != nullptr) std::free(std::exchange(*shape, {}).value);
}
