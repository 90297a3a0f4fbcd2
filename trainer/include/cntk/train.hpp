// The C++20 face of libcntktrain. It is all in this header, so it works with any compiler and standard library.
// The contracts are those of train.h; failures throw cntk::eval::Error.
#pragma once

#include <functional>
#include <optional>

#include "cntk/eval.hpp"
#include "cntk/train.h"

namespace cntk::train {

using eval::Error;
using eval::Tensor;
using Shape = std::vector<int64_t>;

/// Such as {"outputs", 10}, {"window", {3, 3}} or {"name", "z"}.
class Setting {
 public:
  Setting(std::string name, std::string text) : name_(std::move(name)), text_(std::move(text)) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Setting(std::string name, Number number) : name_(std::move(name)), numbers_{static_cast<double>(number)} {}
  Setting(std::string name, std::initializer_list<int64_t> numbers) : Setting(std::move(name), Shape(numbers)) {}
  Setting(std::string name, const Shape& numbers) : name_(std::move(name)), numbers_(numbers.begin(), numbers.end()) {}

  /// It points into this setting.
  cntk_setting plain() const {
    return {name_.c_str(), text_ ? text_->c_str() : nullptr, numbers_.data(), numbers_.size()};
  }

 private:
  std::string name_;
  std::optional<std::string> text_;
  std::vector<double> numbers_;
};
using Settings = std::vector<Setting>;

namespace detail {

inline void check(cntk_status status) {
  if (status != CNTK_STATUS_OK) throw Error(status, cntk_train_last_error());
}

template <class T, class Create, class... Arguments>
eval::detail::Owner<T> make(void (*release)(T*), Create create, Arguments... arguments) {
  T* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, release};
}

template <class T>
auto plain(const std::vector<T>& items) {
  std::vector<decltype(items[0].plain())> all;
  all.reserve(items.size());
  for (const T& item : items) all.push_back(item.plain());
  return all;
}

inline Settings with(Settings settings, const Settings& more) {
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

}  // namespace detail

inline void set_threads(int threads) { detail::check(cntk_train_set_threads(threads)); }
inline void set_seed(uint64_t seed) { cntk_train_set_seed(seed); }
inline void add_plugin(const std::string& path) { detail::check(cntk_train_add_plugin(path.c_str())); }

class Minibatch {
 public:
  Minibatch() : handle_(detail::make(cntk_minibatch_free, cntk_minibatch_create)) {}
  Minibatch(std::initializer_list<std::pair<std::string, Tensor>> data) : Minibatch() {
    for (const auto& [name, tensor] : data) set(name, tensor);
  }

  void set(const std::string& name, const Tensor& data) {
    const cntk_tensor plain = data.plain();
    detail::check(cntk_minibatch_set(handle_.get(), name.c_str(), &plain));
  }
  const cntk_minibatch* get() const { return handle_.get(); }

 private:
  friend class Reader;
  explicit Minibatch(eval::detail::Owner<cntk_minibatch> handle) : handle_(std::move(handle)) {}

  eval::detail::Owner<cntk_minibatch> handle_;
};

/// Copies share one variable.
class Variable {
 public:
  /// Takes over the handle.
  explicit Variable(cntk_variable* handle) : handle_(handle, cntk_variable_free) {}

  /// Without a node, the model's one output.
  static Variable load(const std::string& path, const std::string& node = "") {
    return Variable(
        detail::make(cntk_variable_free, cntk_variable_load, path.c_str(), node.empty() ? nullptr : node.c_str())
            .release());
  }
  void save(const std::string& path, cntk_format format = CNTK_FORMAT_NATIVE) const {
    const cntk_variable* output = plain();
    detail::check(cntk_variable_save(&output, 1, path.c_str(), format));
  }

  const cntk_port& port() const { return *cntk_variable_port(plain()); }
  /// Of one sample.
  Shape shape() const {
    return {port().shape + (port().layout == CNTK_LAYOUT_TENSOR ? 0 : 1), port().shape + port().rank};
  }
  Variable find(const std::string& name) const {
    return Variable(detail::make(cntk_variable_free, cntk_variable_find, plain(), name.c_str()).release());
  }
  std::vector<Variable> inputs() const { return leaves(CNTK_LEAVES_INPUTS); }
  std::vector<Variable> parameters() const { return leaves(CNTK_LEAVES_PARAMETERS); }

  /// The result is a view, which lasts until this variable or a copy is evaluated again, or the last of them is gone.
  Tensor evaluate(const Minibatch& minibatch = {}, const std::string& device = "cpu") const {
    cntk_tensor value{};
    value.struct_size = sizeof value;
    detail::check(cntk_variable_evaluate(handle_.get(), minibatch.get(), device.c_str(), &value));
    return Tensor::of(value);
  }
  void assign(const Tensor& value) const {
    const cntk_tensor given = value.plain();
    detail::check(cntk_variable_assign(plain(), &given));
  }

  const cntk_variable* plain() const { return handle_.get(); }

 private:
  std::vector<Variable> leaves(cntk_leaves kind) const {
    size_t count = 0;
    detail::check(cntk_variable_leaves(plain(), kind, nullptr, 0, &count));
    std::vector<cntk_variable*> handles(count);
    detail::check(cntk_variable_leaves(plain(), kind, handles.data(), count, &count));
    return std::vector<Variable>(handles.begin(), handles.end());
  }

  std::shared_ptr<cntk_variable> handle_;
};

/// Any operation or layer of the manual, or of a plug-in. The functions below spell the common ones.
inline Variable make(const std::string& operation, const std::vector<Variable>& operands,
                     const Settings& settings = {}) {
  return Variable(detail::make(cntk_variable_free, cntk_variable_create, operation.c_str(),
                               detail::plain(operands).data(), operands.size(), detail::plain(settings).data(),
                               settings.size())
                      .release());
}

inline Variable input(const std::string& name, const Shape& shape, const Settings& more = {}) {
  return make("input", {}, detail::with({{"name", name}, {"shape", shape}}, more));
}
inline Variable parameter(const Shape& shape, const Settings& more = {}) {
  return make("parameter", {}, detail::with({{"shape", shape}}, more));
}
inline Variable constant(double value) { return make("constant", {}, {{"value", value}}); }

inline Variable dense(const Variable& x, int64_t outputs, const Settings& more = {}) {
  return make("dense", {x}, detail::with({{"outputs", outputs}}, more));
}
inline Variable embedding(const Variable& x, int64_t outputs, const Settings& more = {}) {
  return make("embedding", {x}, detail::with({{"outputs", outputs}}, more));
}
inline Variable convolution(const Variable& x, int64_t outputs, const Shape& window, const Settings& more = {}) {
  return make("convolution", {x}, detail::with({{"outputs", outputs}, {"window", window}}, more));
}
inline Variable max_pooling(const Variable& x, const Shape& window, const Settings& more = {}) {
  return make("max_pooling", {x}, detail::with({{"window", window}}, more));
}
inline Variable lstm(const Variable& x, int64_t outputs, const Settings& more = {}) {
  return make("lstm", {x}, detail::with({{"outputs", outputs}}, more));
}
inline Variable dropout(const Variable& x, double rate) { return make("dropout", {x}, {{"rate", rate}}); }
inline Variable batch_normalization(const Variable& x) { return make("batch_normalization", {x}); }

inline Variable relu(const Variable& x) { return make("relu", {x}); }
inline Variable sigmoid(const Variable& x) { return make("sigmoid", {x}); }
inline Variable tanh(const Variable& x) { return make("tanh", {x}); }
inline Variable softmax(const Variable& x) { return make("softmax", {x}); }
inline Variable times(const Variable& x, const Variable& weights) { return make("times", {x, weights}); }
inline Variable operator+(const Variable& a, const Variable& b) { return make("plus", {a, b}); }
inline Variable operator-(const Variable& a, const Variable& b) { return make("minus", {a, b}); }
inline Variable operator*(const Variable& a, const Variable& b) { return make("multiply", {a, b}); }
inline Variable operator/(const Variable& a, const Variable& b) { return make("divide", {a, b}); }

inline Variable cross_entropy_with_softmax(const Variable& scores, const Variable& labels) {
  return make("cross_entropy_with_softmax", {scores, labels});
}
inline Variable classification_error(const Variable& scores, const Variable& labels) {
  return make("classification_error", {scores, labels});
}
inline Variable squared_error(const Variable& a, const Variable& b) { return make("squared_error", {a, b}); }

/// The states along the sequence `x`. `step` makes one from the state before it, which begins as zeros.
inline Variable recurrence(const Variable& x, const Shape& state,
                           const std::function<Variable(const Variable&)>& step) {
  const Variable placeholder = make("placeholder", {x}, {{"shape", state}});
  Variable next = step(make("past_value", {placeholder}));
  detail::check(cntk_variable_close_loop(placeholder.plain(), next.plain()));
  return next;
}

/// A model with several outputs.
inline void save(const std::vector<Variable>& outputs, const std::string& path,
                 cntk_format format = CNTK_FORMAT_NATIVE) {
  detail::check(cntk_variable_save(detail::plain(outputs).data(), outputs.size(), path.c_str(), format));
}

class Reader {
 public:
  /// `sweeps` is 0 for no end.
  explicit Reader(const Settings& settings, int64_t sweeps = 1, cntk_log_callback log = nullptr,
                  void* log_context = nullptr)
      : handle_(nullptr, cntk_reader_free) {
    const std::vector<cntk_setting> plain = detail::plain(settings);
    const cntk_reader_options options{sizeof options, plain.data(), plain.size(), sweeps, log, log_context};
    handle_ = detail::make(cntk_reader_free, cntk_reader_open, &options);
  }

  /// CNTK's text format, with a stream for each input: of its name and size, and sparse if it is.
  static Reader ctf(const std::string& path, const std::vector<Variable>& inputs, int64_t sweeps = 1,
                    const Settings& more = {}) {
    Settings settings{{"readerType", "CNTKTextFormatReader"}, {"file", path}};
    for (const Variable& input : inputs) {
      const std::string section = std::string("input.") + input.port().name;
      int64_t size = 1;
      for (const int64_t extent : input.shape()) size *= extent;
      settings.emplace_back(section + ".dim", size);
      settings.emplace_back(section + ".format", input.port().sparse != 0 ? "sparse" : "dense");
    }
    return Reader(detail::with(settings, more), sweeps);
  }

  /// Empty at the end.
  std::optional<Minibatch> next(int64_t samples) {
    auto handle = detail::make(cntk_minibatch_free, cntk_reader_next, get(), samples);
    return handle ? std::optional(Minibatch(std::move(handle))) : std::nullopt;
  }
  cntk_reader* get() { return handle_.get(); }

 private:
  eval::detail::Owner<cntk_reader> handle_;
};

struct TrainerOptions {
  std::optional<Variable> metric{};
  std::vector<Variable> parameters{};
  std::string device = "cpu";
};

class Trainer {
 public:
  Trainer(const Variable& loss, const std::string& learner, const Settings& settings,
          const TrainerOptions& options = {})
      : handle_(nullptr, cntk_trainer_free) {
    const std::vector<const cntk_variable*> parameters = detail::plain(options.parameters);
    const std::vector<cntk_setting> given = detail::plain(settings);
    cntk_trainer_options plain{};
    plain.struct_size = sizeof plain;
    plain.loss = loss.plain();
    plain.metric = options.metric ? options.metric->plain() : nullptr;
    plain.parameters = parameters.data();
    plain.parameter_count = parameters.size();
    plain.learner = learner.c_str();
    plain.settings = given.data();
    plain.setting_count = given.size();
    plain.device = options.device.c_str();
    handle_ = detail::make(cntk_trainer_free, cntk_trainer_create, &plain);
  }

  void train(const Minibatch& minibatch) { detail::check(cntk_trainer_train(get(), minibatch.get())); }
  /// Of the steps since it was last asked for.
  cntk_progress progress() {
    cntk_progress result{sizeof result, 0, 0, 0};
    detail::check(cntk_trainer_progress(get(), &result));
    return result;
  }
  cntk_progress test(const Minibatch& minibatch) {
    cntk_progress result{sizeof result, 0, 0, 0};
    detail::check(cntk_trainer_test(get(), minibatch.get(), &result));
    return result;
  }
  void set_rate(double rate) { detail::check(cntk_trainer_set_rate(get(), rate)); }

  void save_checkpoint(const std::string& path, Reader* reader = nullptr) {
    detail::check(cntk_trainer_save_checkpoint(get(), path.c_str(), reader != nullptr ? reader->get() : nullptr));
  }
  void restore_checkpoint(const std::string& path, Reader* reader = nullptr) {
    detail::check(cntk_trainer_restore_checkpoint(get(), path.c_str(), reader != nullptr ? reader->get() : nullptr));
  }
  cntk_trainer* get() { return handle_.get(); }

 private:
  eval::detail::Owner<cntk_trainer> handle_;
};

}  // namespace cntk::train
