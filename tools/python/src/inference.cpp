// A model as it stands, without CNTK's axes or its few element types.
#include <nanobind/stl/map.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include <algorithm>

#include "api/devices.h"
#include "api/load.h"
#include "base/error.h"
#include "base/text.h"
#include "bindings.h"
#include "formats/onnx/signature.h"
#include "formats/plan/reader.h"
#include "gil.h"
#include "graph/open_size.h"
#include "interrupts.h"
#include "numpy_buffers.h"
#include "passes/streaming.h"
#include "precision.h"
#include "presents.h"
#include "session_pool.h"

namespace cntk::python {
namespace {

using functions::Batch;
using Files = std::map<std::string, FileBytes>;

nb::object from_package(const char* module, const char* name) {
  return nb::module_::import_(format("cntk.onnxruntime.{}", module).c_str()).attr(name);
}

/// Runs `work`, and raises ONNX Runtime's exceptions in place of ours. `invalid` names that for bad input.
auto with_their_exceptions(const char* invalid, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    const char* name = error.kind() == Error::Kind::invalid       ? invalid
                       : error.kind() == Error::Kind::unsupported ? "NotImplemented"
                                                                  : "EPFail";
    PyErr_SetObject(from_package("errors", name).ptr(), nb::cast(std::string(error.what())).ptr());
    throw nb::python_error();
  }
}

/// A model's file, and those that it has asked for beside it.
struct Source {
  explicit Source(const std::string& path) : name(path) {
    const MappedFile mapped(path);
    file = {mapped.bytes(), mapped.owner()};
    side_files = [find = side_files_of(path), seen = beside](const std::string& side) {
      return seen->try_emplace(side, find(side)).first->second;
    };
  }

  Source(const nb::bytes& model, const std::map<std::string, nb::bytes>& others) : file(shared(model)) {
    for (const auto& [side, bytes] : others) beside->emplace(side, shared(bytes));
    if (others.empty()) return;
    side_files = [given = beside](const std::string& side) {
      if (!given->contains(side)) fail("the external data {} is not given", quote(side));
      return given->at(side);
    };
  }

  static FileBytes shared(const nb::bytes& bytes) {
    // A plan's weights are used where they lie, and Python's memory is not aligned for that.
    if (plan::recognises({bytes.c_str(), bytes.size()})) {
      const Tensor copy = Tensor::copy_of(bytes.c_str(), DType::u8, {static_cast<int64_t>(bytes.size())}, DType::u8);
      return {{copy.data<char>(), copy.bytes()}, copy.storage()};
    }
    return {{bytes.c_str(), bytes.size()}, std::shared_ptr<void>(nb::object(bytes).release().ptr(), [](void* held) {
              const WithGil locked;
              Py_DECREF(static_cast<PyObject*>(held));
            })};
  }

  std::string name = "the model";
  FileBytes file;
  std::shared_ptr<Files> beside = std::make_shared<Files>();
  SideFiles side_files;
};

std::byte* pointer_to(uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr): callers give addresses
}

nb::bytes bytes_of(const FileBytes& file) { return nb::bytes(file.bytes.data(), file.bytes.size()); }

DType type_for_callers(const Port& port, DType computed) { return port.is_half ? DType::f16 : computed; }

/// An output's position, and the address, size and kind of the memory that takes it.
using Destination = std::tuple<size_t, uintptr_t, size_t, bool>;

class Engine {
 public:
  Engine(const Source& source, const std::string& device, const std::string& precision, int threads)
      : pool_(load(source, device, precision), threads) {
    for (size_t i = 0; i < ports().outputs.size(); ++i) outputs_[nb::cast(ports().outputs[i].name)] = i;
    for (const onnx::Declared& input : signature.inputs) inputs_[nb::cast(input.name)] = nb::none();
    // Listing those that have a default reads the file again.
    const bool has_defaults = std::ranges::any_of(signature.inputs, &onnx::Declared::has_default);
    input_count_ = ports().inputs.size() + (has_defaults ? model().optional_inputs().size() : 0);
    for (size_t i = 0; i < input_count_; ++i) inputs_[nb::cast(model().input(i).name)] = i;
  }

  const Model& model() const { return pool_.model(); }
  const ModelGraph& ports() const { return model().description(); }

  /// An output that has a destination is given as its shape, and one that has sequences as a Batch.
  nb::list run(nb::handle names, const nb::dict& feed, StopSwitch* stop, const std::vector<Destination>& destinations) {
    const InCall call;
    return with_their_exceptions("InvalidArgument", [&] {
      std::vector<Input> inputs(input_count_);
      take_inputs(feed, inputs);
      std::vector<Output> outputs = outputs_named(names);
      find_room(outputs, destinations);
      const SessionPool::Lease session(pool_);
      const auto compute = [&] { compute_in(*session, inputs, destinations, outputs); };
      const auto watch = [&] {
        try {
          stop->watch(*session, compute);
        } catch (const Cancelled&) {
          if (!stop->is_set()) throw;
          const WithGil locked;
          with_their_exceptions("Fail", [] { fail("the run was stopped, because its terminate flag is set"); });
        }
      };
      run_interruptibly([&] { stop == nullptr ? compute() : watch(); },
                        [&](bool cancelled) { session->set_cancelled(cancelled); });
      nb::list results;
      Presents::Arrays presents(presents_, session->shown_presents());
      for (const Output& output : outputs) {
        if (output.is_shown) {
          results.append(presents.of(output.index));
          continue;
        }
        const TensorView& view = output.view;
        const DType type = type_for_callers(ports().outputs[output.index], view.dtype);
        last_bytes_[output.index] = type == view.dtype ? element_count(view.shape) * size_of(type) : 0;
        results.append(output.is_placed               ? nb::cast(Extents(view.shape.begin(), view.shape.end()))
                       : view.sequence_starts.empty() ? arrays.array_of(view, type, output.offer)
                                                      : nb::cast(Batch::copy_of(view)));
      }
      return results;
    });
  }

  onnx::Signature signature;
  ArrayMaker arrays;

 private:
  struct Input {
    std::optional<TensorView> view;
    HostBuffer buffer;
    std::unique_ptr<Batch> batch;
    Presents::Past past;
  };
  struct Output {
    size_t index;
    TensorView view;
    bool is_placed = false;
    bool is_shown = false;  ///< It is a present, and stays in the cache.
    ResultBlock offer;
  };

  std::shared_ptr<const Model> load(const Source& source, const std::string& device, const std::string& precision) {
    LoadOptions options;
    return with_their_exceptions("InvalidProtobuf", [&] {
      const WithoutGil unlocked;
      std::unique_ptr<Device> opened = open_for_precision(device, precision, options);
      return with_context(source.name, [&] {
        signature = onnx::signature_of(source.file);
        return load_model({source.file.bytes, source.file.owner, source.side_files}, std::move(opened), options);
      });
    });
  }

  static nb::handle position_of(nb::handle name, const nb::dict& positions, std::string_view role) {
    if (PyObject* found = PyDict_GetItem(positions.ptr(), name.ptr())) return found;
    const auto wanted = nb::cast<std::string>(nb::str(name));
    fail("the model has no {} {}; the nearest names are {}", role, quote(wanted),
         nearest_names(wanted, nb::cast<std::vector<std::string>>(positions.keys())));
  }

  void take(nb::handle given, size_t index, Input& input) const {
    input.past = presents_.find(index, given);
    if (input.past.block) return;
    input.view = input.buffer.open(given);
    if (input.view) return;
    const nb::object converted = from_package("_values", "as_input")(given);
    input.past = presents_.find(index, converted);
    if (input.past.block) return;
    input.view = input.buffer.open(converted);
    if (input.view) return;
    input.batch = std::make_unique<Batch>(to_session_input(converted));
    input.view = input.batch->view();
  }

  void take_inputs(const nb::dict& feed, std::vector<Input>& inputs) const {
    for (const auto& [name, given] : feed) {
      if (const nb::handle position = position_of(name, inputs_, "input"); !position.is_none())
        take(given, nb::cast<size_t>(position), inputs[nb::cast<size_t>(position)]);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = model().input(i);
      const std::optional<TensorView>& view = inputs[i].view;
      if (!view && !inputs[i].past.block && i < ports().inputs.size())
        fail("the input {} is required, but is missing from the feed", quote(port.name));
      if (view && is_real(view->dtype) && !is_real(port.type.dtype) && element_count(view->shape) > 0)
        fail("the input {} takes {}, but is given {}", quote(port.name), name_of(port.type.dtype),
             name_of(view->dtype));
    }
  }

  /// None, or no names, stand for all.
  std::vector<Output> outputs_named(nb::handle names) const {
    std::vector<Output> outputs;
    if (!names.is_none()) {
      for (const nb::handle name : names) outputs.push_back({nb::cast<size_t>(position_of(name, outputs_, "output"))});
    }
    if (!outputs.empty()) return outputs;
    outputs.resize(ports().outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].index = i;
    return outputs;
  }

  /// Kernels can write a large result straight into its array, if it is about as large as the last.
  void find_room(std::vector<Output>& outputs, const std::vector<Destination>& destinations) const {
    for (Output& output : outputs) {
      output.is_placed = std::ranges::count(destinations, output.index, [](auto& each) { return get<0>(each); }) != 0;
      if (!output.is_placed && last_bytes_[output.index] >= kSmallestBlock && model().device().shares_host_memory())
        output.offer = ResultBlock::of_at_least(last_bytes_[output.index]);
    }
  }

  void compute_in(Session& session, const std::vector<Input>& inputs, const std::vector<Destination>& destinations,
                  std::vector<Output>& outputs) const {
    bool shares_gpu = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const std::optional<TensorView>& view = inputs[i].view) {
        session.set_input(i, *view);
        shares_gpu |= view->on_gpu;
      } else if (const Presents::Past& past = inputs[i].past; past.block) {
        session.set_past(i, past.shape, past.block);
      } else {
        session.unset_input(i);
      }
    }
    // The session may have had destinations in its last call.
    for (size_t i = 0; i < ports().outputs.size(); ++i) session.set_output(i, {});
    for (const Output& output : outputs)
      session.set_output(output.index, {output.offer.memory.get(), output.offer.capacity, false, true});
    for (const auto& [index, address, bytes, on_gpu] : destinations) {
      session.set_output(index, {pointer_to(address), bytes, on_gpu});
      shares_gpu |= on_gpu;
    }
    const auto may_show = [&](const Output& output) { return !output.is_placed && presents_.has(output.index); };
    session.set_shows_presents(std::ranges::any_of(outputs, may_show));
    if (shares_gpu) {
      session.enqueue(nullptr);
      session.wait();
    } else {
      session.run();
    }
    const bool shows = session.shown_presents() != nullptr;
    for (Output& output : outputs) {
      output.is_shown = shows && may_show(output);
      if (!output.is_shown) output.view = session.output(output.index);
    }
  }

  SessionPool pool_;
  Presents presents_{model()};
  size_t input_count_;
  std::vector<size_t> last_bytes_ = std::vector<size_t>(ports().outputs.size());
  /// Positions by name. That of an input which nothing reads is None.
  nb::dict inputs_, outputs_;
};

/// Each as its name, NumPy's type, its shape, and whether it has sequences.
nb::list described(const Engine& engine, const std::vector<Port>& ports) {
  nb::list all;
  for (const Port& port : ports) {
    nb::list shape;
    for (const Dim& dim : is_any_shape(port.type.shape) ? Shape{} : port.type.shape)
      shape.append(dim.is_constant() ? nb::cast(dim.constant())
                   : dim.is_symbol() ? nb::cast(dim.to_string())
                                     : nb::none());
    all.append(nb::make_tuple(port.name, engine.arrays.numpy_type(type_for_callers(port, port.type.dtype)), shape,
                              port.layout == Layout::sequence));
  }
  return all;
}

/// A device's memory, by address.
class Memory {
 public:
  explicit Memory(const std::string& device) : device_(open_device(device)), stream_(device_->open_stream(1)) {}

  /// What keeps the block, and its address.
  nb::tuple allocate(size_t bytes) {
    using Block = std::shared_ptr<std::byte>;
    stream_->activate();
    auto* block = new Block(stream_->allocate(std::max<size_t>(bytes, 1), Place::device));
    return nb::make_tuple(nb::capsule(block, [](void* held) noexcept { delete static_cast<Block*>(held); }),
                          reinterpret_cast<uintptr_t>(block->get()));
  }

  /// Either end may be in host memory. It follows the work on CUDA's default stream, and has ended on return.
  void copy(uintptr_t to, uintptr_t from, size_t bytes) {
    stream_->activate();
    stream_->follow(nullptr);
    stream_->copy(pointer_to(to), pointer_to(from), bytes);
    stream_->synchronize();
  }

 private:
  std::unique_ptr<Device> device_;
  std::unique_ptr<Stream> stream_;
};

Batch on_gpu(uintptr_t address, nb::handle dtype, const Extents& shape) {
  auto* elements = pointer_to(address);
  Batch batch = Batch::dense(Tensor::over({std::shared_ptr<void>(), elements}, ArrayMaker().type_of(dtype), shape));
  batch.on_gpu = true;
  return batch;
}

void bind_signature(nb::module_& module) {
  using onnx::Declared, onnx::Signature;
  nb::class_<Declared>(module, "Declared")
      .def_ro("name", &Declared::name)
      .def_ro("element_type", &Declared::element_type)
      .def_ro("has_shape", &Declared::has_shape)
      .def_ro("shape", &Declared::shape)
      .def_ro("has_default", &Declared::has_default)
      .def_ro("labels", &Declared::labels)
      .def_ro("keys", &Declared::keys);
  nb::class_<Signature>(module, "Signature")
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs)
      .def_ro("producer", &Signature::producer)
      .def_ro("domain", &Signature::domain)
      .def_ro("description", &Signature::description)
      .def_ro("graph_name", &Signature::graph_name)
      .def_ro("graph_description", &Signature::graph_description)
      .def_ro("version", &Signature::version)
      .def_ro("metadata", &Signature::metadata);
}

}  // namespace

void bind_inference(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("inference");
  bind_signature(module);
  nb::class_<Source>(module, "Source")
      .def("__init__",
           [](Source* self, const std::string& path) {
             with_their_exceptions("NoSuchFile", [&] { new (self) Source(path); });
           })
      .def(nb::init<const nb::bytes&, const std::map<std::string, nb::bytes>&>())
      .def("contents", [](const Source& self) {
        nb::dict others;
        for (const auto& [name, file] : *self.beside) others[nb::cast(name)] = bytes_of(file);
        return nb::make_tuple(bytes_of(self.file), others);
      });
  nb::class_<StopSwitch>(module, "StopSwitch")
      .def(nb::init<>())
      .def_prop_rw("is_set", &StopSwitch::is_set, &StopSwitch::set);
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const Source&, const std::string&, const std::string&, int>())
      .def_ro("signature", &Engine::signature)
      .def_prop_ro("inputs", [](const Engine& self) { return described(self, self.ports().inputs); })
      .def_prop_ro("outputs", [](const Engine& self) { return described(self, self.ports().outputs); })
      .def_prop_ro("precision", [](const Engine& self) { return precision_of(self.model()); })
      .def_prop_ro(
          "looks_along_sequences",
          [](const Engine& self) { return looks_along_sequences(self.model().compiled().variants[0].model.graph); })
      .def("run", &Engine::run, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<Memory>(module, "Memory")
      .def(nb::init<const std::string&>())
      .def("allocate", &Memory::allocate)
      .def("copy", &Memory::copy);
  module.def("on_gpu", &on_gpu);
}

}  // namespace cntk::python
