#include "api/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "passes/passes.h"
#include "passes/sparse_inputs.h"

namespace cntk {

Model::Model(ModelGraph source, std::unique_ptr<Device> device, DType precision)
    : device_(std::move(device)),
      precision_(device_->multiplies_in_half() ? precision : computed_as(precision)),
      source_(std::move(source)) {
  // Each input that can go either way doubles the number of variants.
  constexpr int kMostChoices = 3;
  std::vector<bool> declared;
  for (size_t i = 0; i < source_.inputs.size(); ++i) {
    const bool profits = profits_from_sparse(source_, i);
    declared.push_back(profits && source_.inputs[i].sparse);
    const bool has_choice = profits && std::ranges::count(forms_, Form::either) < kMostChoices;
    forms_.push_back(declared.back() ? Form::sparse : has_choice ? Form::either : Form::dense);
  }
  first_ = &variant(declared);
  if (std::ranges::count(forms_, Form::either) == 0) source_ = {};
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

const Model::Variant& Model::variant(const std::vector<bool>& sparse) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = variants_.find(sparse); found != variants_.end()) return found->second;
  ModelGraph model = source_;
  for (size_t i = 0; i < sparse.size(); ++i) {
    if (sparse[i]) take_as_sparse(model, i);
  }
  optimize(model.graph, {[this](const Node& node) { return device_->accepts(node); }, precision_});
  return variants_.try_emplace(sparse, std::move(model), *device_).first->second;
}

}  // namespace cntk
