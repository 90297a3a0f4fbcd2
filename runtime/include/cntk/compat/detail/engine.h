// What CNTK's three interfaces share, over the C functions. It is C++11, as their users' programs are. Not public.
#pragma once

// NOLINTBEGIN(modernize-*,readability-container-contains): C++11
#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "../../eval.h"

namespace cntk {
namespace compat {

using Ints = std::vector<int64_t>;
using Nodes = std::vector<size_t>;

inline void check(cntk_status status) {
  if (status != CNTK_STATUS_OK) throw std::runtime_error(cntk_last_error());
}

inline cntk_type type_of(const float* /*values*/) { return CNTK_TYPE_FLOAT32; }
inline cntk_type type_of(const double* /*values*/) { return CNTK_TYPE_FLOAT64; }

/// -1 if a size is free.
inline int64_t product(const Ints& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count = count < 0 || size < 0 ? -1 : count * size;
  return count;
}

/// Row-major, with -1 for a free size.
inline Ints sample_shape(const cntk_port& port) {
  return Ints(port.shape + (port.layout == CNTK_LAYOUT_TENSOR ? 0 : 1), port.shape + port.rank);
}

/// Negative for the CPU.
inline std::string device_name(int gpu) { return gpu < 0 ? "cpu" : "gpu:" + std::to_string(gpu); }

/// Packed sequences. The values belong to someone else.
struct Sequences {
  cntk_type type = CNTK_TYPE_FLOAT32;
  const void* values = nullptr;
  Ints sample;                  ///< row-major
  Ints starts;                  ///< the first frame of each sequence, and then the number of frames
  Ints row_starts, columns;     ///< of sparse data
  std::vector<uint8_t> resets;  ///< none if all sequences begin here

  /// One sequence of as many samples as `count` values make.
  template <class T>
  static Sequences single(const std::string& name, const T* values, size_t count, const Ints& sample, bool reset) {
    const int64_t width = product(sample);
    if (width <= 0 || count == 0 || count % width != 0) {
      throw std::invalid_argument(name + ": " + std::to_string(count) + " values don't make whole samples of " +
                                  (width < 0 ? "a free size" : std::to_string(width)));
    }
    Sequences data;
    data.type = type_of(values);
    data.values = values;
    data.sample = sample;
    data.starts = {0, static_cast<int64_t>(count / width)};
    data.resets = {reset};
    return data;
  }

  /// A view of a result, as if it were dense.
  static Sequences of(const cntk_tensor& tensor, bool has_rows) {
    Sequences data;
    data.type = tensor.type;
    data.values = tensor.values;
    data.sample.assign(tensor.shape + (has_rows ? 1 : 0), tensor.shape + tensor.rank);
    if (tensor.sequence_starts != nullptr) {
      data.starts.assign(tensor.sequence_starts, tensor.sequence_starts + tensor.sequence_count + 1);
    } else {
      for (int64_t row = 0; row <= (has_rows ? tensor.shape[0] : 1); ++row) data.starts.push_back(row);
    }
    return data;
  }

  size_t count() const { return starts.size() - 1; }
  /// Of dense data.
  size_t size() const { return starts.back() * product(sample); }

  /// It points into this, and into `shape`.
  cntk_tensor plain(const Ints& shape, bool with_starts) const {
    cntk_tensor tensor = {};
    tensor.struct_size = sizeof tensor;
    tensor.values = values;
    tensor.shape = shape.data();
    tensor.rank = shape.size();
    tensor.type = type;
    if (with_starts) {
      tensor.sequence_starts = starts.data();
      tensor.sequence_count = count();
    }
    if (!row_starts.empty()) {
      tensor.row_starts = row_starts.data();
      tensor.columns = columns.data();
    }
    return tensor;
  }

  template <class T>
  void copy_to(T* to) const {
    switch (type) {
      case CNTK_TYPE_FLOAT32:
        return copy_from<float>(to);
      case CNTK_TYPE_FLOAT64:
        return copy_from<double>(to);
      case CNTK_TYPE_INT64:
        return copy_from<int64_t>(to);
      case CNTK_TYPE_INT32:
        return copy_from<int32_t>(to);
      case CNTK_TYPE_INT8:
        return copy_from<int8_t>(to);
      case CNTK_TYPE_UINT8:
      case CNTK_TYPE_BOOL:
        return copy_from<uint8_t>(to);
      default:
        throw std::runtime_error("CNTK has no type for this output; use cntk/eval.h");
    }
  }

 private:
  template <class From, class To>
  void copy_from(To* to) const {
    const From* first = static_cast<const From*>(values);
    std::transform(first, first + size(), to, [](From value) { return static_cast<To>(value); });
  }
};

/// Copies share one network.
class Network {
 public:
  Network() = default;
  explicit Network(const std::string& path) {
    cntk_network* loaded = nullptr;
    check(cntk_network_load(path.c_str(), nullptr, &loaded));
    handle_.reset(loaded, cntk_network_free);
  }

  const cntk_network* get() const { return handle_.get(); }
  const cntk_node& operator[](size_t node) const {
    if (!handle_) throw std::logic_error("no model has been loaded");
    return *cntk_network_node(get(), node);
  }
  bool is(size_t node, const std::string& operation) const { return (*this)[node].operation == operation; }
  std::string shown_name(size_t node) const {
    return *(*this)[node].name != 0 ? (*this)[node].name : (*this)[node].uid;
  }

  size_t find(const std::string& name) const {
    size_t node = 0;
    check(cntk_network_find_node(get(), name.c_str(), &node));
    return node;
  }
  const cntk_port& port(size_t node) const {
    const cntk_port* found = nullptr;
    check(cntk_network_describe_node(get(), node, &found));
    return *found;
  }
  Nodes roots() const { return listed(cntk_network_root); }
  Nodes outputs() const { return listed(cntk_network_output); }

  /// The nodes and all that they are computed from, in CNTK's order: depth first, each before its operands.
  Nodes behind(const Nodes& nodes) const {
    Nodes order;
    Nodes pending(nodes.rbegin(), nodes.rend());
    for (std::set<size_t> seen; !pending.empty();) {
      const size_t node = pending.back();
      pending.pop_back();
      if (!seen.insert(node).second) continue;
      order.push_back(node);
      for (size_t i = (*this)[node].input_count; i-- > 0;) pending.push_back((*this)[node].inputs[i]);
    }
    return order;
  }
  Nodes arguments(const Nodes& nodes) const {
    Nodes inputs;
    for (const size_t node : behind(nodes)) {
      if (is(node, "Input")) inputs.push_back(node);
    }
    return inputs;
  }

 private:
  Nodes listed(size_t (*node_at)(const cntk_network*, size_t)) const {
    Nodes nodes;
    while (node_at(get(), nodes.size()) != CNTK_NO_NODE) nodes.push_back(node_at(get(), nodes.size()));
    return nodes;
  }

  std::shared_ptr<cntk_network> handle_;
};

/// The data for each input, by node.
using Feeds = std::map<size_t, Sequences>;

/// Computes some nodes of a network, for one caller at a time, and holds the state of their recurrences.
class Evaluator {
 public:
  Evaluator(const Network& network, const Nodes& outputs, int gpu, int threads) : network_(network) {
    if (outputs.empty()) throw std::invalid_argument("no output was asked for");
    std::vector<const char*> uids;
    for (const size_t node : outputs) uids.push_back(network[node].uid);
    const std::string device = device_name(gpu);
    cntk_model_options options = {};
    options.struct_size = sizeof options;
    options.device = device.c_str();
    options.outputs = uids.data();
    options.output_count = uids.size();
    options.streaming = CNTK_STREAMING_IF_POSSIBLE;
    cntk_model* model = nullptr;
    check(cntk_model_create(network.get(), &options, &model));
    model_.reset(model, cntk_model_free);
    while (const cntk_port* port = cntk_model_input(model, inputs_.size())) inputs_.push_back(network.find(port->uid));

    const cntk_session_options limits = {sizeof limits, threads, 0};
    cntk_session* session = nullptr;
    check(cntk_session_create(model, &limits, &session));
    session_.reset(session, cntk_session_free);
  }

  /// Inputs that the outputs don't need are ignored. The results last until the next run.
  std::vector<Sequences> run(const Feeds& feeds) {
    std::vector<uint8_t> resets;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto feed = feeds.find(inputs_[i]);
      if (feed == feeds.end())
        throw std::invalid_argument("there is no value for the input '" + network_.shown_name(inputs_[i]) + "'");
      const Sequences& data = feed->second;
      const cntk_port& port = *cntk_model_input(model_.get(), i);
      set_input(i, port, data);
      if (port.layout != CNTK_LAYOUT_SEQUENCE) continue;
      const std::vector<uint8_t> own = data.resets.empty() ? std::vector<uint8_t>(data.count(), 1) : data.resets;
      if (own.size() == resets.size() && own != resets)
        throw std::invalid_argument("the inputs disagree on whether a sequence begins here");
      resets = own;
    }
    check(resets.empty() ? cntk_session_run(session_.get())
                         : cntk_session_run_with_resets(session_.get(), resets.data(), resets.size()));
    std::vector<Sequences> results;
    while (results.size() < cntk_model_output_count(model_.get())) results.push_back(output(results.size()));
    return results;
  }

  cntk_layout output_layout(size_t index) const { return cntk_model_output(model_.get(), index)->layout; }

 private:
  void set_input(size_t index, const cntk_port& port, const Sequences& data) {
    Ints shape = sample_shape(port);
    if (product(shape) != product(data.sample)) shape = data.sample;
    if (port.layout != CNTK_LAYOUT_TENSOR || data.starts.back() != 1) shape.insert(shape.begin(), data.starts.back());
    const cntk_tensor tensor = data.plain(shape, port.layout == CNTK_LAYOUT_SEQUENCE);
    check(cntk_session_set_input(session_.get(), index, &tensor));
  }

  Sequences output(size_t index) {
    cntk_tensor tensor = {};
    tensor.struct_size = sizeof tensor;
    check(cntk_session_get_output(session_.get(), index, &tensor));
    return Sequences::of(tensor, output_layout(index) != CNTK_LAYOUT_TENSOR);
  }

  Network network_;
  std::shared_ptr<cntk_model> model_;
  std::shared_ptr<cntk_session> session_;
  Nodes inputs_;
};

/// An evaluator for each device and list of outputs that has been asked for.
class Evaluators {
 public:
  Evaluator& get(const Network& network, const Nodes& outputs, int gpu, int threads) {
    const auto key = std::make_pair(gpu, outputs);
    const auto found = known_.find(key);
    return (found != known_.end() ? found : known_.emplace(key, Evaluator(network, outputs, gpu, threads)).first)
        ->second;
  }

 private:
  std::map<std::pair<int, Nodes>, Evaluator> known_;
};

/// CNTK's shape for a result: a sample in column-major order, then the longest sequence, then the batch.
inline std::vector<size_t> padded_shape(const Sequences& data, cntk_layout layout) {
  std::vector<size_t> shape(data.sample.rbegin(), data.sample.rend());
  int64_t longest = 0;
  for (size_t i = 0; i < data.count(); ++i) longest = std::max(longest, data.starts[i + 1] - data.starts[i]);
  if (layout == CNTK_LAYOUT_SEQUENCE) shape.push_back(longest);
  if (layout != CNTK_LAYOUT_TENSOR) shape.push_back(data.count());
  return shape;
}

}  // namespace compat
}  // namespace cntk
// NOLINTEND(modernize-*,readability-container-contains)
