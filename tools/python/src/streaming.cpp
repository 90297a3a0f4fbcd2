// Decoders whose KV caches are states.
#include <nanobind/stl/tuple.h>

#include "api/decoder_session.h"
#include "base/error.h"
#include "bindings.h"
#include "interrupts.h"
#include "numpy_buffers.h"
#include "precision.h"

namespace cntk::python {
namespace {

std::shared_ptr<const Model> load_decoder(const std::string& path, const std::string& device,
                                          const std::string& precision) {
  LoadOptions options{.streaming = true};
  const WithoutGil unlocked;
  std::unique_ptr<Device> opened = open_for_precision(device, precision, options);
  const MappedFile file(path);
  return with_context(path, [&] {
    auto model = load_model({file.bytes(), file.owner(), side_files_of(path)}, std::move(opened), options);
    if (model->decoder() == nullptr) refuse("the model has no KV cache: no output is an input with new rows");
    return model;
  });
}

/// For one caller at a time.
class StreamingDecoder {
 public:
  StreamingDecoder(const std::string& path, const std::string& device, const std::string& precision, int threads)
      : session_(load_decoder(path, device, precision), threads, false),
        decoder_(*session_.model().decoder(), session_) {}

  const Model& model() const { return session_.model(); }
  State new_state() const { return State(session_.shared_model()); }

  /// Each as its name, NumPy's type, and whether it has a row for each token.
  nb::list described(const std::vector<Port>& ports) const {
    nb::list all;
    for (const Port& port : ports)
      all.append(nb::make_tuple(port.name, arrays_.numpy_type(port.type.dtype), port.layout == Layout::sequence));
    return all;
  }

  /// The array is read in place until the input is set again.
  void set_input(size_t index, nb::handle array, const Ints& starts) {
    decoder_.unset_input(index);
    std::optional<TensorView> view = buffers_[index].open(array);
    if (!view) fail("an input must be a contiguous array of numbers");
    view->sequence_starts = starts;
    decoder_.set_input(index, *view);
  }

  nb::list run(const std::vector<State*>& states) {
    const InCall call;
    run_interruptibly([&] { decoder_.run(states); }, [&](bool cancelled) { session_.set_cancelled(cancelled); });
    nb::list results;
    for (size_t i = 0; i < model().callers_ports().outputs.size(); ++i) {
      const TensorView view = decoder_.output(i);
      results.append(arrays_.array_of(view, view.dtype, {}));
    }
    return results;
  }

 private:
  Session session_;
  DecoderSession decoder_;
  std::vector<HostBuffer> buffers_{model().callers_ports().inputs.size()};
  ArrayMaker arrays_;
};

}  // namespace

void bind_streaming(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("streaming");
  nb::class_<State>(module, "State")
      .def("copy", [](const State& self) { return self; })
      .def("length", &State::length)
      .def("truncate", &State::truncate)
      .def("save",
           [](const State& self) {
             const std::string bytes = self.save();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("restore", [](State& self, const nb::bytes& bytes) { self.restore({bytes.c_str(), bytes.size()}); });
  nb::class_<StreamingDecoder>(module, "Decoder")
      .def(nb::init<const std::string&, const std::string&, const std::string&, int>())
      .def_prop_ro("inputs",
                   [](const StreamingDecoder& self) { return self.described(self.model().callers_ports().inputs); })
      .def_prop_ro("outputs",
                   [](const StreamingDecoder& self) { return self.described(self.model().callers_ports().outputs); })
      .def_prop_ro("precision", [](const StreamingDecoder& self) { return precision_of(self.model()); })
      .def("new_state", &StreamingDecoder::new_state)
      .def("set_input", &StreamingDecoder::set_input)
      .def("run", &StreamingDecoder::run);
}

}  // namespace cntk::python
