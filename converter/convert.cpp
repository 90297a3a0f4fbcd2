#include "converter/convert.h"

#include <algorithm>

#include "api/devices.h"
#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "converter/export/padding.h"
#include "converter/export/spelling.h"
#include "converter/export/writer.h"
#include "converter/native_writer.h"
#include "converter/network_edits.h"
#include "converter/onnx_copy.h"
#include "converter/plan_writer.h"
#include "converter/precision.h"
#include "converter/quantize.h"
#include "converter/trial.h"
#include "converter/unwrap_onnx.h"
#include "converter/v2_writer.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensors.h"
#include "formats/producer.h"
#include "formats/stored_size.h"
#include "ops/control.h"

namespace cntk::converter {
namespace {

using Notes = std::vector<std::string>;

std::vector<int> outputs_of(const Network& network, const Settings& settings) {
  std::vector<int> outputs;
  for (const std::string& name : settings.nodes) outputs.push_back(find_node(network, name));
  return outputs.empty() ? default_outputs(network) : outputs;
}

/// Refuses with every needed node that we can't compute, and notes the criteria and inputs that are not needed.
void review_for_export(const Network& network, const Settings& settings, Notes& notes) {
  const std::vector<std::string_view> known = translated_operations();
  std::vector<bool> is_needed(network.nodes.size());
  Notes blocking;
  for (const int index : in_order(network, outputs_of(network, settings))) {
    const NetworkNode& node = network.nodes[index];
    is_needed[index] = true;
    if (node.operation == "Input" || is_onnx(node.operation) || std::ranges::binary_search(known, node.operation))
      continue;
    blocking.push_back(format("{} ({})", quote(node.shown_name()), node.attributes.text_or("what", node.operation)));
  }
  if (!blocking.empty())
    refuse("standard ONNX can't express these nodes: {}; --node cuts the graph before them", join(blocking));

  const std::vector<bool> judges = depends_on_criteria(network);
  Notes criteria;
  Notes inputs;
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    if (!is_needed[i] && judges[i] && std::ranges::count(network.roots, i) != 0)
      criteria.push_back(quote(unique_name(network, i)));
    if (!is_needed[i] && network.nodes[i].operation == "Input") inputs.push_back(quote(unique_name(network, i)));
  }
  if (!criteria.empty()) notes.push_back("dropped the criteria " + join(criteria));
  if (!inputs.empty()) notes.push_back("dropped the inputs " + join(inputs));
}

onnx::Model to_standard(const ModelSource& source, const Settings& settings, Notes& notes) {
  const Request request{settings.nodes, settings.precision.has_value()};
  ModelGraph model =
      source.onnx ? onnx::lower_for_export(*source.onnx, source.side_files, request) : lower(source, request);
  const bool half = !settings.precision && model.precision == DType::f16;
  if (settings.precision.value_or(DType::f16) != DType::f16) {
    for (auto* ports : {&model.inputs, &model.outputs}) {
      for (Port& port : *ports) port.is_half = false;
    }
  }
  if (source.network && model.batching == Batching::equal_lengths) {
    notes.emplace_back(
        "the model unpacks sequences, so unless it masks them its results depend on their padding, as they did in "
        "CNTK");
  }
  simplify_for_export(model.graph);
  ModelGraph padded = pad_sequences(model);
  spell_out(padded.graph);
  return write_standard(padded, settings.opset.value_or(kOldestOpset), half, notes);
}

/// ONNX's own nodes are written as they came, if nothing stands in the way.
onnx::Model from_network(const ModelSource& source, const Network& network, const Settings& settings, Notes& notes) {
  review_for_export(network, settings, notes);
  const std::vector<int> outputs = outputs_of(network, settings);
  const auto is_onnx_node = [&](int node) { return is_onnx(network.nodes[node].operation); };
  if (settings.precision == DType::i8 || std::ranges::none_of(in_order(network, outputs), is_onnx_node))
    return to_standard(source, settings, notes);

  Notes of_the_rest;
  std::optional<onnx::Model> model = unwrap_onnx(network, outputs, [&](const Network& rest, int64_t opset) {
    return to_standard({.network = rest}, {.opset = opset}, of_the_rest);
  });
  if (model && settings.opset.value_or(onnx::opset_of(*model, "")) == onnx::opset_of(*model, "")) {
    notes.insert(notes.end(), of_the_rest.begin(), of_the_rest.end());
    return std::move(*model);
  }
  notes.push_back(format("it was written afresh in opset {}; its weights keep their names, but inner values don't",
                         settings.opset.value_or(kOldestOpset)));
  return with_named_weights(network,
                            [&](const Network& all) { return to_standard({.network = all}, settings, notes); });
}

bool needs_another_opset(const ModelSource& source, const Settings& settings) {
  const int64_t own = onnx::opset_of(*source.onnx, "");
  return settings.opset.value_or(own) != own || (settings.precision == DType::i8 && own < kOldestQuantizedOpset);
}

/// An ONNX source is native and standard as it is. It is written afresh only for what a copy can't give.
onnx::Model from_onnx(const ModelSource& source, const Settings& settings, Notes& notes) {
  if (!keeps_names(source, settings)) {
    try {
      onnx::Model model = to_standard(source, settings, notes);
      notes.push_back(
          format("it was written afresh in opset {}; inner values have new names", model.opsets(0).version()));
      return model;
    } catch (const Error& error) {
      if (needs_another_opset(source, settings) || error.kind() != Error::Kind::unsupported) throw;
      notes.push_back(format("it stays in opset {}: {}", source.version, error.what()));
    }
  }
  return copy_of(source, settings.nodes);
}

onnx::Model native_of(const Network& source, const Settings& settings, Notes& notes) {
  if (settings.calibrates) refuse("only standard ONNX can keep the sensitive layers in float32; add --to onnx");
  Network network = settings.nodes.empty() ? source : cut(source, outputs_of(source, settings));
  if (settings.precision) set_precision(network, *settings.precision, notes);
  return to_native(network);
}

std::string v2_of(const ModelSource& source, const Settings& settings, Notes& notes) {
  if (!source.network) refuse("an ONNX model can't be written as a CNTK V2 file");
  if (settings.precision.value_or(DType::f32) != DType::f32) refuse("a CNTK V2 file can't mix precisions");
  const Budget budget(Budget::for_loading(stored_size(source)));
  Network network =
      settings.nodes.empty() ? *source.network : cut(*source.network, outputs_of(*source.network, settings));
  if (settings.precision) set_precision(network, DType::f32, notes);
  return to_v2(network, notes);
}

/// Kernels pack their weights for the sizes that they meet, so the model is run on a few.
std::string plan_of(const Artifact& native, const Settings& settings) {
  if (!native.data.empty()) refuse("a plan can't hold a model of over 2 GB");
  const std::shared_ptr<const Model> model =
      load_model(native.bytes(), open_device(settings.device),
                 {.outputs = settings.result_outputs(), .plugins = settings.plugins});
  Session session(model, 0, false);
  // On made-up inputs, a loop might never end.
  const auto is_loop = [](const NodePtr& node) { return is_control(*node); };
  if (std::ranges::none_of(sorted_nodes(model->compiled().variants[0].model.graph.outputs), is_loop)) {
    for (const Ints& lengths : {Ints{1}, Ints{16}, Ints(64, 1)}) warm_up(session, lengths);
  }
  plan::Compiled compiled = model->compiled();
  compiled.has_optional_inputs = !model->optional_inputs().empty();
  return to_plan(native.model, compiled, model->device().name());
}

onnx::Model standard_of(const ModelSource& source, const Settings& settings, Notes& notes) {
  const Budget budget(Budget::for_loading(stored_size(source)));
  return source.network ? from_network(source, *source.network, settings, notes) : from_onnx(source, settings, notes);
}

onnx::Model converted(const ModelSource& source, const Settings& settings, Notes& notes) {
  if (source.network && settings.format != Settings::Format::onnx) {
    if (settings.precision != DType::i8) return native_of(*source.network, settings, notes);
    notes.emplace_back("an int8 model is standard ONNX: it can be scored, but not trained");
  }
  onnx::Model model = standard_of(source, settings, notes);
  for (const auto& [input, headings] : headings_of(source)) {
    const std::string key = std::string(kHeadingsKey) + input;
    if (onnx::entry_of(model.metadata(), key).empty()) add_entry(*model.mutable_metadata(), key, headings);
  }
  if (settings.precision) change_precision(model, source, settings, notes);
  return model;
}

}  // namespace

bool keeps_names(const ModelSource& source, const Settings& settings) {
  return source.onnx && !needs_another_opset(source, settings) &&
         !(settings.format == Settings::Format::onnx && is_outdated(*source.onnx));
}

Artifact convert(const ModelSource& source, const Settings& settings, const std::string& data_name) {
  Artifact artifact{data_name};
  if (source.network) artifact.notes = source.network->upgrades;
  if (settings.format == Settings::Format::cntk) {
    artifact.model = v2_of(source, settings, artifact.notes);
    return artifact;
  }
  onnx::Model model = converted(source, settings, artifact.notes);
  // What a model expects of its inputs, such as the order of colours, depends on where it came from.
  if (source.onnx) model.set_producer(source.onnx->producer());
  store(model, artifact, settings.size_limit);
  if (settings.format == Settings::Format::plan) artifact.model = plan_of(artifact, settings);
  return artifact;
}

}  // namespace cntk::converter
