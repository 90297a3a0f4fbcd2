// An ONNX model as it stands, without CNTK's axes or its few element types.
#include <algorithm>

#include "api/devices.h"
#include "api/load.h"
#include "api/session.h"
#include "base/error.h"
#include "bindings.h"
#include "functions/computation.h"
#include "interrupts.h"

namespace cntk::python {
namespace {

using functions::Batch;

class OnnxSession {
 public:
  OnnxSession(const nb::bytes& model, const std::string& device)
      : session_(load_model({{model.c_str(), model.size()}}, open_device(device), {}), functions::thread_count(),
                 false) {}

  const ModelGraph& ports() const { return session_.model().description(); }

  nb::list run(const nb::list& arrays) {
    const std::vector<Batch> inputs = to_batches(arrays, to_session_input);
    if (inputs.size() != ports().inputs.size())
      fail("the model has {} inputs, but {} are given", ports().inputs.size(), inputs.size());
    std::vector<Tensor> outputs;
    run_interruptibly([&] { outputs = compute(inputs); }, [&](bool cancelled) { session_.set_cancelled(cancelled); });
    nb::list results;
    for (const Tensor& output : outputs) results.append(to_array(output));
    return results;
  }

 private:
  std::vector<Tensor> compute(const std::vector<Batch>& inputs) {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < inputs.size(); ++i) session_.set_input(i, inputs[i].view());
    if (std::ranges::none_of(inputs, &Batch::on_gpu)) {
      session_.run();
    } else {
      session_.enqueue(nullptr);
      session_.wait();
    }
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < ports().outputs.size(); ++i) outputs.push_back(Batch::copy_of(session_.output(i)).values);
    return outputs;
  }

  std::mutex mutex_;
  Session session_;
};

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

}  // namespace

void bind_onnx(nb::module_& module) {
  nb::class_<OnnxSession>(module, "OnnxSession")
      .def(nb::init<const nb::bytes&, const std::string&>())
      .def_prop_ro("inputs", [](const OnnxSession& self) { return names_of(self.ports().inputs); })
      .def_prop_ro("outputs", [](const OnnxSession& self) { return names_of(self.ports().outputs); })
      .def("run", &OnnxSession::run);
}

}  // namespace cntk::python
