#include "api/devices.h"
#include "api/load.h"
#include "api/outline.h"
#include "api/session.h"
#include "base/error.h"
#include "converter/convert.h"
#include "converter/inspect.h"
#include "fuzz/running.h"
#include "fuzz/targets.h"

namespace cntk::fuzz {
namespace {

constexpr int64_t kLargestInput = 1 << 14;
constexpr std::array<int64_t, 4> kSequenceStarts{0, 3, 4, 6};

Tensor made_up(const Port& port) {
  Extents extents;
  for (const Dim& dim : port.type.shape) extents.push_back(dim.is_constant() ? dim.constant() : 6);
  if (port.layout == Layout::batch && !extents.empty()) extents[0] = std::ssize(kSequenceStarts) - 1;
  if (element_count(extents) > kLargestInput) refuse("the input is too large to try");
  const Tensor numbers(DType::f64, extents);
  for (int64_t i = 0; i < numbers.size(); ++i)
    numbers.data<double>()[i] = static_cast<double>((i * i + 1) % 3 + i / 5 % 2 - (i > 2));
  return numbers;
}

void convert_to_each_format(std::string_view bytes) {
  using Format = converter::Settings::Format;
  const ModelSource source = read_source(bytes);
  const Outline outline(source);
  converter::to_dot(source, {});
  converter::describe(source, {}, true);
  for (const Format format : {Format::native, Format::onnx}) converter::convert(source, {.format = format}, "data");
}

}  // namespace

void run(const std::shared_ptr<const Model>& model) {
  const ModelGraph& ports = model->description();
  Session session(model, 1, false);
  std::vector<Tensor> inputs;
  for (const Port& port : ports.inputs) {
    const Tensor& given = inputs.emplace_back(made_up(port));
    TensorView view{given.dtype(), given.data(), given.extents()};
    if (port.layout == Layout::sequence) view.sequence_starts = kSequenceStarts;
    session.set_input(inputs.size() - 1, view);
  }
  session.run();
  for (size_t i = 0; i < ports.outputs.size(); ++i) {
    const TensorView result = session.output(i);
    Tensor::copy_of(result.values, result.dtype, {result.shape.begin(), result.shape.end()}, DType::f64);
  }
}

void try_model(std::string_view bytes) {
  // The size of the file chooses, so that its bytes stay those of a model.
  const size_t choice = bytes.size() % 4;
  if (choice == 0) return convert_to_each_format(bytes);
  run(load_model({bytes}, open_device("cpu"), {.streaming = choice == 1, .streaming_is_optional = true}));
}

}  // namespace cntk::fuzz
