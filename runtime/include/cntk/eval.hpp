// The C++20 face of libcntkeval. It is all in this header, so it works with any compiler and standard library.
// The contracts are those of eval.h; failures throw cntk::eval::Error.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cntk/eval.h"

namespace cntk::eval {

class Error : public std::runtime_error {
 public:
  Error(cntk_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  cntk_status status() const { return status_; }

 private:
  cntk_status status_;
};

namespace detail {

inline void check(cntk_status status) {
  if (status != CNTK_STATUS_OK) throw Error(status, cntk_last_error());
}

template <class T>
using Owner = std::unique_ptr<T, void (*)(T*)>;

template <class T, class Create, class... Arguments>
Owner<T> make(void (*release)(T*), Create create, Arguments... arguments) {
  T* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, release};
}

inline std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

constexpr cntk_type type_of(const float* /*values*/) { return CNTK_TYPE_FLOAT32; }
constexpr cntk_type type_of(const double* /*values*/) { return CNTK_TYPE_FLOAT64; }
constexpr cntk_type type_of(const int64_t* /*values*/) { return CNTK_TYPE_INT64; }
constexpr cntk_type type_of(const int32_t* /*values*/) { return CNTK_TYPE_INT32; }
constexpr cntk_type type_of(const int8_t* /*values*/) { return CNTK_TYPE_INT8; }
constexpr cntk_type type_of(const uint8_t* /*values*/) { return CNTK_TYPE_UINT8; }
constexpr cntk_type type_of(const int16_t* /*values*/) { return CNTK_TYPE_INT16; }
constexpr cntk_type type_of(const uint16_t* /*values*/) { return CNTK_TYPE_UINT16; }
constexpr cntk_type type_of(const uint32_t* /*values*/) { return CNTK_TYPE_UINT32; }
constexpr cntk_type type_of(const uint64_t* /*values*/) { return CNTK_TYPE_UINT64; }
constexpr cntk_type type_of(const bool* /*values*/) { return CNTK_TYPE_BOOL; }

}  // namespace detail

/// A view of data; it owns only its shape. See cntk_tensor.
struct Tensor {
  cntk_type type = CNTK_TYPE_DEFAULT;
  const void* data = nullptr;
  std::vector<int64_t> shape;
  std::span<const int64_t> sequence_starts;
  std::span<const int64_t> row_starts;
  std::span<const int64_t> columns;
  cntk_memory memory = CNTK_MEMORY_HOST;

  /// From any contiguous range of numbers.
  template <class Range>
  static Tensor dense(const Range& values, std::vector<int64_t> shape, std::span<const int64_t> sequence_starts = {}) {
    Tensor tensor{detail::type_of(std::data(values)), std::data(values), std::move(shape), sequence_starts, {}, {}};
    if (std::size(values) != tensor.size()) throw Error(CNTK_STATUS_INVALID, "the values do not fill the shape");
    return tensor;
  }

  template <class Range>
  static Tensor sparse(const Range& values, std::span<const int64_t> columns, std::span<const int64_t> row_starts,
                       int64_t width, std::span<const int64_t> sequence_starts = {}) {
    if (row_starts.empty() || std::ssize(values) != row_starts.back() || std::size(values) != columns.size()) {
      throw Error(CNTK_STATUS_INVALID, "the values, columns and row starts do not agree");
    }
    return {detail::type_of(std::data(values)),
            std::data(values),
            {std::ssize(row_starts) - 1, width},
            sequence_starts,
            row_starts,
            columns};
  }

  /// Of a result, which is dense.
  static Tensor of(const cntk_tensor& plain) {
    const size_t starts = plain.sequence_starts == nullptr ? 0 : plain.sequence_count + 1;
    return {plain.type, plain.values, {plain.shape, plain.shape + plain.rank}, {plain.sequence_starts, starts}, {},
            {},         plain.memory};
  }

  /// It points into this view.
  cntk_tensor plain() const {
    cntk_tensor result{};
    result.struct_size = sizeof result;
    result.values = data;
    result.shape = shape.data();
    result.rank = shape.size();
    result.type = type;
    if (!sequence_starts.empty()) {
      result.sequence_starts = sequence_starts.data();
      result.sequence_count = sequence_starts.size() - 1;
    }
    if (!row_starts.empty()) {
      result.row_starts = row_starts.data();
      result.columns = columns.data();
    }
    result.memory = memory;
    return result;
  }

  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape) count *= static_cast<size_t>(extent);
    return count;
  }

  /// The elements of a dense tensor.
  template <class T = float>
  std::span<const T> values() const {
    const auto* first = static_cast<const T*>(data);
    if (detail::type_of(first) != type || !row_starts.empty())
      throw Error(CNTK_STATUS_INVALID, "the tensor has another type");
    return {first, size()};
  }
};

struct ModelOptions {
  std::string device = "cpu";
  std::vector<std::string> outputs{};
  cntk_type precision = CNTK_TYPE_DEFAULT;
  bool streaming = false;
  cntk_log_callback log = nullptr;
  void* log_context = nullptr;
  std::vector<std::string> plugins{};
  bool trust_plan = false;
};

/// A file that has been read. Copies share it.
class Network {
 public:
  explicit Network(const std::string& path, const std::vector<std::string>& plugins = {}) {
    const std::vector<const char*> paths = detail::pointers_to(plugins);
    const cntk_network_options options{sizeof options, paths.data(), paths.size()};
    handle_ = detail::make(cntk_network_free, cntk_network_load, path.c_str(), &options);
  }

  std::string producer() const { return cntk_network_producer(get()); }
  std::string headings(const std::string& input) const { return cntk_network_headings(get(), input.c_str()); }
  std::vector<cntk_node> nodes() const {
    std::vector<cntk_node> all;
    while (const cntk_node* node = cntk_network_node(get(), all.size())) all.push_back(*node);
    return all;
  }
  size_t find_node(const std::string& name) const {
    size_t node = 0;
    detail::check(cntk_network_find_node(get(), name.c_str(), &node));
    return node;
  }
  cntk_port describe(size_t node) const {
    const cntk_port* port = nullptr;
    detail::check(cntk_network_describe_node(get(), node, &port));
    return *port;
  }
  const cntk_network* get() const { return handle_.get(); }

 private:
  std::shared_ptr<cntk_network> handle_;
};

/// Copies share one model.
class Model {
 public:
  explicit Model(const std::string& path, const ModelOptions& options = {})
      : Model(options, cntk_model_load, path.c_str()) {}
  explicit Model(const Network& network, const ModelOptions& options = {})
      : Model(options, cntk_model_create, network.get()) {}
  static Model from_memory(std::span<const std::byte> bytes, const ModelOptions& options = {}) {
    return {options, cntk_model_load_memory, bytes.data(), bytes.size()};
  }

  std::vector<cntk_port> inputs() const { return ports(cntk_model_input); }
  std::vector<cntk_port> optional_inputs() const { return ports(cntk_model_optional_input); }
  std::vector<cntk_port> outputs() const { return ports(cntk_model_output); }
  size_t find_input(const std::string& name) const {
    size_t index = 0;
    detail::check(cntk_model_find_input(get(), name.c_str(), &index));
    return index;
  }
  std::string device() const { return cntk_model_device(get()); }
  cntk_type precision() const { return cntk_model_precision(get()); }
  cntk_batching batching() const { return cntk_model_batching(get()); }
  const cntk_model* get() const { return handle_.get(); }

 private:
  template <class Load, class... Source>
  Model(const ModelOptions& options, Load load, Source... source) {
    const std::vector<const char*> names = detail::pointers_to(options.outputs);
    const std::vector<const char*> plugins = detail::pointers_to(options.plugins);
    cntk_model_options plain{};
    plain.struct_size = sizeof plain;
    plain.device = options.device.c_str();
    plain.outputs = names.data();
    plain.output_count = names.size();
    plain.precision = options.precision;
    plain.streaming = options.streaming ? 1 : 0;
    plain.trust_plan = options.trust_plan ? 1 : 0;
    plain.log = options.log;
    plain.log_context = options.log_context;
    plain.plugins = plugins.data();
    plain.plugin_count = plugins.size();
    handle_ = detail::make(cntk_model_free, load, source..., &plain);
  }

  std::vector<cntk_port> ports(const cntk_port* (*port_at)(const cntk_model*, size_t)) const {
    std::vector<cntk_port> all;
    while (const cntk_port* port = port_at(get(), all.size())) all.push_back(*port);
    return all;
  }

  std::shared_ptr<cntk_model> handle_;
};

/// What one sequence remembers between calls. Copies are independent.
class State {
 public:
  explicit State(const Model& model) : handle_(detail::make(cntk_state_free, cntk_state_create, model.get())) {}
  State(const State& other) : handle_(detail::make(cntk_state_free, cntk_state_copy, other.handle_.get())) {}
  State(State&&) = default;
  State& operator=(State other) noexcept {
    handle_.swap(other.handle_);
    return *this;
  }
  ~State() = default;

  void reset() { cntk_state_reset(get()); }
  int64_t length() const { return cntk_state_length(handle_.get()); }
  void truncate(int64_t length) { detail::check(cntk_state_truncate(get(), length)); }
  std::string save() {
    const void* bytes = nullptr;
    size_t size = 0;
    detail::check(cntk_state_save(get(), &bytes, &size));
    return {static_cast<const char*>(bytes), size};
  }
  void restore(std::string_view bytes) { detail::check(cntk_state_restore(get(), bytes.data(), bytes.size())); }
  cntk_state* get() { return handle_.get(); }

 private:
  detail::Owner<cntk_state> handle_;
};

struct SessionOptions {
  int threads = 0;
  bool profile = false;
};

struct NodeTime {
  std::string node;
  std::string operation;
  double seconds;
  int64_t calls;
};

class Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {}) : handle_(nullptr, cntk_session_free) {
    const cntk_session_options plain{sizeof plain, options.threads, options.profile ? 1 : 0};
    handle_ = detail::make(cntk_session_free, cntk_session_create, model.get(), &plain);
  }

  void set_input(size_t index, const Tensor& tensor) {
    const cntk_tensor plain = tensor.plain();
    detail::check(cntk_session_set_input(get(), index, &plain));
  }
  void unset_input(size_t index) { detail::check(cntk_session_unset_input(get(), index)); }
  /// The buffer is any contiguous range of the output's type. An empty one gives the output back to the session.
  template <class Range>
  void set_output(size_t index, Range&& buffer, cntk_memory memory = CNTK_MEMORY_HOST) {
    const auto bytes = std::as_writable_bytes(std::span(buffer));
    detail::check(cntk_session_set_output(get(), index, bytes.empty() ? nullptr : bytes.data(), bytes.size(), memory));
  }

  void run() { detail::check(cntk_session_run(get())); }
  /// Sequence i goes on from states[i].
  void run(std::span<State> states) {
    std::vector<cntk_state*> handles;
    for (State& state : states) handles.push_back(state.get());
    detail::check(cntk_session_continue(get(), handles.data(), handles.size()));
  }
  void run(State& state) { run({&state, 1}); }
  /// `stream` is a cudaStream_t.
  void enqueue(void* stream) { detail::check(cntk_session_enqueue(get(), stream)); }
  void wait() { detail::check(cntk_session_wait(get())); }

  /// Tensors without data stand for zeros.
  void prepare(const std::vector<Tensor>& inputs) {
    std::vector<cntk_tensor> plain(inputs.size());
    std::vector<const cntk_tensor*> pointers;
    for (size_t i = 0; i < inputs.size(); ++i) pointers.push_back(&(plain[i] = inputs[i].plain()));
    detail::check(cntk_session_prepare(get(), pointers.data(), pointers.size()));
  }
  void trim() { detail::check(cntk_session_trim(get())); }
  void cancel() { cntk_session_cancel(get()); }
  void resume() { cntk_session_resume(get()); }

  Tensor output(size_t index = 0) {
    cntk_tensor plain{};
    plain.struct_size = sizeof plain;
    detail::check(cntk_session_get_output(get(), index, &plain));
    return Tensor::of(plain);
  }

  std::vector<NodeTime> profile() {
    std::vector<NodeTime> times;
    while (const cntk_node_time* time = cntk_session_node_time(get(), times.size())) {
      times.push_back({time->node, time->operation, time->seconds, time->calls});
    }
    return times;
  }

  cntk_session* get() { return handle_.get(); }

 private:
  detail::Owner<cntk_session> handle_;
};

}  // namespace cntk::eval
