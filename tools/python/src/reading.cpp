// Minibatch sources, and TensorBoard's files.
#include <nanobind/stl/map.h>

#include "bindings.h"
#include "functions/networks.h"
#include "sgd/tensorboard.h"
#include "training/minibatch_source.h"

namespace cntk::python {
namespace {

using functions::Batch;
using functions::MinibatchSource;
using StreamInfo = MinibatchSource::StreamInfo;
using UserData = MinibatchSource::UserData;

/// From dictionaries, lists, and anything else as Python prints it.
ConfigTree to_tree(nb::handle value, std::string key = {}) {
  ConfigTree tree{.key = std::move(key)};
  if (nb::isinstance<nb::dict>(value)) {
    tree.kind = ConfigTree::Kind::section;
    for (const auto [name, part] : nb::borrow<nb::dict>(value))
      tree.parts.push_back(to_tree(part, nb::cast<std::string>(name)));
  } else if (nb::isinstance<nb::list>(value)) {
    tree.kind = ConfigTree::Kind::list;
    for (const nb::handle part : value) tree.parts.push_back(to_tree(part));
  } else {
    tree.text = nb::cast<std::string>(nb::str(value));
  }
  return tree;
}

UserData make_user_data(std::string name, std::vector<StreamInfo> streams, size_t chunks, const nb::callable& read) {
  // Copies of the function are made without the GIL. The last goes with the source, which Python frees.
  const auto shared = std::make_shared<nb::callable>(read);
  return {std::move(name), std::move(streams), chunks, [shared](size_t chunk) {
            const WithGil acquired;
            return nb::cast<std::vector<Batch>>((*shared)(chunk));
          }};
}

void open_source(MinibatchSource* self, const nb::dict& reader, int64_t most_samples, int64_t most_sweeps,
                 std::map<std::string, Ints> shapes, std::optional<UserData> user, bool is_parallel) {
  const Config config =
      Config::from_tree({.kind = ConfigTree::Kind::section, .parts = {to_tree(reader, "reader")}}, "MinibatchSource");
  const MinibatchSource::Options options{most_samples, most_sweeps, std::move(shapes), std::move(user), is_parallel};
  const WithoutGil released;
  new (self) MinibatchSource(config.at("reader"), options);
}

/// Each stream's batch and its rows; the sequences; and whether a sweep has ended. None at the end.
nb::object next(MinibatchSource& source, int64_t samples, int64_t worker, int64_t workers) {
  std::optional<MinibatchSource::Minibatch> read;
  {
    const WithoutGil released;
    read = source.next(samples, worker, workers);
  }
  if (!read) return nb::none();
  const int64_t sequences = std::ssize(read->streams[0].sequence_starts) - 1;
  nb::list streams;
  for (Batch& batch : read->streams) {
    const int64_t rows = batch.shape[0];
    streams.append(nb::make_tuple(std::move(batch), rows));
  }
  return nb::make_tuple(streams, sequences, read->ends_sweep);
}

}  // namespace

void bind_reading(nb::module_& module) {
  using nb::arg;
  nb::class_<StreamInfo>(module, "StreamInfo")
      .def(nb::init<std::string, Ints, bool, DType, bool>())
      .def_ro("name", &StreamInfo::name)
      .def_ro("sample", &StreamInfo::sample)
      .def_ro("is_sparse", &StreamInfo::is_sparse)
      .def_ro("dtype", &StreamInfo::dtype);
  nb::class_<UserData>(module, "UserData").def(nb::new_(&make_user_data));
  nb::class_<MinibatchSource>(module, "MinibatchSource")
      .def("__init__", &open_source, arg(), arg(), arg(), arg(), arg().none(), arg())
      .def("streams", &MinibatchSource::streams, nb::rv_policy::copy)
      .def("is_endless", &MinibatchSource::is_endless)
      .def("next", &next)
      .def("position", &MinibatchSource::position, Unlocked())
      .def("seek", &MinibatchSource::seek, Unlocked())
      .def("seek_sample", &MinibatchSource::seek_sample, Unlocked())
      .def("take_warnings", &MinibatchSource::take_warnings);

  nb::class_<sgd::TensorBoard>(module, "TensorBoard")
      .def("__init__",
           [](sgd::TensorBoard* self, const std::string& folder, const functions::VariableList& roots) {
             new (self) sgd::TensorBoard(folder, functions::Flattened(roots).network);
           })
      .def("add", &sgd::TensorBoard::add)
      .def("add_images", [](sgd::TensorBoard& self, const std::string& tag, nb::handle images, int64_t step) {
        self.add_images(tag, to_tensor(images), step);
      });
}

}  // namespace cntk::python
