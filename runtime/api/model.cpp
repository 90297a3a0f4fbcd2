#include "api/model.h"

#include <algorithm>

#include "api/devices.h"
#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "ops/control.h"
#include "passes/kv_cache.h"
#include "passes/passes.h"
#include "passes/sparse_inputs.h"

namespace cntk {

constexpr const char* kNotForStreaming = "the model was not loaded for streaming";
// Each has its own copy of the weights.
constexpr size_t kMostVariants = 8;

Model::Model(ModelGraph source, std::unique_ptr<Device> device, DType precision,
             std::unique_ptr<Retranslator> retranslator)
    : device_(std::move(device)),
      precision_(device_->runs_layers_in(precision) ? precision : computed_as(precision)),
      description_{.inputs = source.inputs},
      retranslator_(std::move(retranslator)) {
  if (source.continues < 0) obstacle_to_streaming = kNotForStreaming;
  if (retranslator_ && source.graph.outputs.empty()) {
    description_ = std::move(source);
    is_open_ = true;
    return;
  }
  int64_t widest = 0;
  for (size_t i = 0; i < source.inputs.size(); ++i) {
    if (!profits_from_sparse(source, i)) continue;
    const int64_t width = product(axes_of(source.inputs[i].type.shape, 1)).constant();
    if (source.inputs[i].sparse) {
      take_as_sparse(source, i);
    } else if (width > widest) {
      widest = width;
      optional_sparse_ = static_cast<int>(i);
    }
  }
  if (optional_sparse_ >= 0) take_as_sparse(sparse_source_ = source, optional_sparse_);
  description_ = variants_.emplace_back(compile(std::move(source)))->description;
  open_caches();
  // The first variant may be dropped, and its constants should go with it.
  if (retranslator_ && description_.carried.empty()) description_.graph = {};
}

Model::Model(plan::Compiled compiled, std::unique_ptr<Device> device, std::unique_ptr<Retranslator> retranslator)
    : obstacle_to_streaming(kNotForStreaming),
      device_(std::move(device)),
      precision_(compiled.precision),
      description_(compiled.variants.at(0).model),
      retranslator_(std::move(retranslator)) {
  for (plan::Variant& variant : compiled.variants) {
    std::vector<size_t> places = places_of(variant.model);
    for (size_t i = 0; i < places.size(); ++i) {
      if (input(places[i]).sparse_starts < 0 && variant.model.inputs[i].sparse_starts >= 0)
        optional_sparse_ = static_cast<int>(places[i]);
    }
    variants_.push_back(std::make_shared<Variant>(std::move(variant), std::move(places), *device_));
  }
  open_caches();
}

void Model::open_caches() {
  is_open_ = true;
  const CacheLayout* layout = variants_[0]->cache.get();
  if (layout == nullptr) return;
  const bool is_half = description_.outputs[layout->parts[0].present].is_half;
  caches_ = std::make_unique<CachePool>(*layout, is_half ? DType::f16 : DType::f32, *device_);
}

void Model::stream_as_decoder() {
  if (!caches_) refuse("the model can't stream: no attention of a form that we know reads its pasts, and nothing else");
  decoder_.emplace(*variants_[0]);
  obstacle_to_streaming.clear();
}

StateRows& Model::state_rows() const {
  std::call_once(has_state_rows_, [this] { state_rows_.emplace(description_, *device_); });
  return *state_rows_;  // NOLINT(bugprone-unchecked-optional-access): set just above
}

/// Every variant has the inputs that must be fed, and in the same order.
std::vector<size_t> Model::places_of(const ModelGraph& model) const {
  std::vector<size_t> places;
  for (const Port& port : model.inputs)
    places.push_back(places.size() < description_.inputs.size() ? places.size() : find_input(port.name));
  return places;
}

std::shared_ptr<const Variant> Model::compile(ModelGraph model) const {
  Target target = target_of(*device_, precision_);
  if (!device_->shares_host_memory())
    target.overlaps_stages = [this](const Node& scan) { return device_->overlaps_stages(scan, precision_); };
  if ((!is_open_ || caches_) && has_presents(model)) {
    // Blocks pass from one variant to another, so all that have a cache have the same.
    ModelGraph cached = model;
    keep_caches_in_place(cached, target);
    const std::optional<CacheLayout> layout = CacheLayout::of(cached);
    if (layout &&
        (!caches_ || (layout->parts == caches_->layout().parts && layout->update == caches_->layout().update)))
      model = std::move(cached);
  }
  for_each_control_body(model.graph, [&](Graph& body) { optimize(body, target); });
  optimize(model.graph, target);
  ValueMap<Tensor> weights =
      detach_weights(model.graph, [this](const Node& node) { return device_->packs_weights(node); });
  std::vector<size_t> places = places_of(model);
  auto variant = std::make_shared<Variant>(plan::Variant{std::move(model)}, std::move(places), *device_);
  variant->program.pack(std::move(weights));
  return variant;
}

std::span<const Port> Model::optional_inputs() const {
  return retranslator_ ? retranslator_->optional_inputs() : std::span<const Port>{};
}

const Port& Model::input(size_t index) const {
  const size_t required = description_.inputs.size();
  if (index < required) return description_.inputs[index];
  if (index - required >= optional_inputs().size())
    fail("there is no input {}; the model has {}", index, required + optional_inputs().size());
  return optional_inputs()[index - required];
}

size_t Model::find_input(std::string_view name) const {
  std::vector<std::string> names;
  for (const bool is_optional : {false, true}) {
    for (const Port& port : is_optional ? optional_inputs() : description_.inputs) {
      if (port.name == name || port.uid == name) return names.size();
      names.push_back(port.name);
    }
  }
  fail("the outputs need no input called {}; {}", quote(name),
       names.empty() ? "they need none at all" : "the nearest are " + nearest_names(name, names));
}

size_t Model::find_callers_input(std::string_view name) const {
  const size_t index = find_input(name);
  if (!decoder_) return index;
  const std::vector<Port>& ports = decoder_->ports.inputs;
  const auto found = std::ranges::find(ports, static_cast<int>(index), &Port::position);
  if (found == ports.end()) fail("the input {} is not the caller's to set while the model streams", quote(name));
  return found - ports.begin();
}

void Model::compile_sparse_variant() const {
  if (sparse_source_.graph.outputs.empty()) return;
  const Budget budget(Budget::for_loading(stored_bytes.value_or(Budget::kAny)));
  variants_.push_back(compile(sparse_source_));
  sparse_source_ = {};
}

std::optional<ModelGraph> Model::retranslate(std::span<const Feed> feeds, onnx::CallSizes call) const {
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].is_set) call.inputs.emplace(input(i).name, feeds[i].extents);
  }
  std::optional<ModelGraph> model = retranslator_ ? retranslator_->translate(call) : std::nullopt;
  if (!model) return model;
  if (optional_sparse_ >= 0 && feeds[optional_sparse_].is_sparse) {
    if (!profits_from_sparse(*model, optional_sparse_))
      refuse("at these sizes, the input {} must be fed dense", quote(input(optional_sparse_).name));
    take_as_sparse(*model, optional_sparse_);
  }
  // Most calls that break an assumption are simply wrong, and are not worth compiling for.
  Sizes sizes;
  Signature(*model, places_of(*model)).bind(feeds, sizes);
  check_sizes(model->graph, sizes);
  return model;
}

std::shared_ptr<const Variant> Model::variant_for(std::span<const Feed> feeds, onnx::CallSizes call) const {
  const std::scoped_lock lock(mutex_);
  if (optional_sparse_ >= 0 && feeds[optional_sparse_].is_sparse) compile_sparse_variant();
  std::string clash;
  for (const std::shared_ptr<const Variant>& variant : variants_) {
    Sizes sizes = call.measured;
    if (variant->signature.bind(feeds, sizes, &clash) && !(call.is_exact && variant->signature.has_open_sizes())) {
      has_served_ = true;
      return variant;
    }
  }
  const Budget budget(Budget::for_loading(stored_bytes.value_or(Budget::kAny)));
  const auto translate = [&] { return retranslate(feeds, std::move(call)); };
  std::optional<ModelGraph> model = clash.empty() ? translate() : with_context(clash, translate);
  if (!model && !clash.empty()) fail("{}", clash);
  // Its guard will say what is wrong.
  if (!model) return variants_.back();

  if (!std::exchange(has_served_, true)) variants_.clear();
  if (variants_.size() >= kMostVariants) variants_.erase(variants_.begin() + 1);
  return variants_.emplace_back(compile(std::move(*model)));
}

plan::Compiled Model::compiled() const {
  const std::scoped_lock lock(mutex_);
  if (variants_.empty()) refuse("the model can be compiled only for a call's sizes, so it can't be made into a plan");
  compile_sparse_variant();
  plan::Compiled result{precision_};
  for (const std::shared_ptr<const Variant>& variant : variants_)
    result.variants.push_back({variant->description, variant->program.packed()});
  return result;
}

}  // namespace cntk
