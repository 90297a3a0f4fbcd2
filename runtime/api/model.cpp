#include "api/model.h"

#include <algorithm>
#include "api/devices.h"

#include "base/budget.h"
#include "base/error.h"
#include "base/text.h"
#include "ops/control.h"
#include "passes/passes.h"
#include "passes/sparse_inputs.h"

namespace cntk {

constexpr const char* kNotForStreaming = "the model was not loaded for streaming";

Model::Model(ModelGraph source, std::unique_ptr<Device> device, DType precision)
    : device_(std::move(device)), precision_(device_->runs_layers_in(precision) ? precision : computed_as(precision)) {
  if (source.continues < 0) obstacle_to_streaming = kNotForStreaming;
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
  if (optional_sparse_ >= 0) take_as_sparse(second_source_ = source, optional_sparse_);
  variants_[0] = compile(std::move(source));
}

Model::Model(plan::Compiled compiled, std::unique_ptr<Device> device)
    : obstacle_to_streaming(kNotForStreaming), device_(std::move(device)), precision_(compiled.precision) {
  for (size_t i = 0; i < std::min(compiled.variants.size(), variants_.size()); ++i) {
    variants_[i] = std::make_unique<Variant>(std::move(compiled.variants[i]), *device_);
  }
  for (int i = 0; variants_[1] && i < std::ssize(description().inputs); ++i) {
    if (description().inputs[i].sparse_starts < 0 && variants_[1]->description.inputs[i].sparse_starts >= 0)
      optional_sparse_ = i;
  }
}

std::unique_ptr<Model::Variant> Model::compile(ModelGraph model) const {
  Target target = target_of(*device_, precision_);
  if (!device_->shares_host_memory())
    target.overlaps_stages = [this](const Node& scan) { return device_->overlaps_stages(scan, precision_); };
  for_each_control_body(model.graph, [&](Graph& body) { optimize(body, target); });
  optimize(model.graph, target);
  ValueMap<Tensor> weights =
      detach_weights(model.graph, [this](const Node& node) { return device_->packs_weights(node); });
  auto variant = std::make_unique<Variant>(plan::Variant{std::move(model)}, *device_);
  variant->program.pack(std::move(weights));
  return variant;
}

size_t Model::find_input(std::string_view name) const {
  std::vector<std::string> names;
  for (const Port& port : description().inputs) {
    if (port.name == name || port.uid == name) return names.size();
    names.push_back(port.name);
  }
  fail("the outputs need no input called {}; {}", quote(name),
       names.empty() ? "they need none at all" : "the nearest are " + nearest_names(name, names));
}

const Model::Variant& Model::variant(bool with_optional_sparse) const {
  if (!with_optional_sparse) return *variants_[0];
  const std::scoped_lock lock(mutex_);
  if (!variants_[1]) {
    const Budget budget(Budget::for_loading(stored_bytes.value_or(Budget::kAny)));
    variants_[1] = compile(second_source_);
    second_source_ = {};
  }
  return *variants_[1];
}

plan::Compiled Model::compiled() const {
  plan::Compiled result{precision_};
  for (const bool second : {false, true}) {
    if (!second || optional_sparse_ >= 0)
      result.variants.push_back({variant(second).description, variant(second).program.packed()});
  }
  return result;
}

}  // namespace cntk
