#include "plugins/operations.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/custom.h"

namespace cntk {
namespace {

constexpr std::string_view kSettingPrefix = "setting.";

static_assert(static_cast<int>(Layout::batch) == CNTK_LAYOUT_BATCH &&
              static_cast<int>(Layout::sequence) == CNTK_LAYOUT_SEQUENCE);

std::vector<cntk_plugin_tensor> plain(CustomTensors tensors) {
  std::vector<cntk_plugin_tensor> all;
  for (const CustomTensor& tensor : tensors) {
    const bool has_rows = tensor.layout != Layout::tensor;
    const std::span<const int64_t> sample = tensor.extents.subspan(has_rows ? 1 : 0);
    all.push_back({tensor.values, tensor.dtype == DType::f64 ? CNTK_TYPE_FLOAT64 : CNTK_TYPE_FLOAT32,
                   static_cast<cntk_layout>(tensor.layout), has_rows ? tensor.extents[0] : 1, element_count(sample),
                   sample.data(), sample.size(), tensor.offsets.data(),
                   std::max<size_t>(tensor.offsets.size(), 1) - 1});
  }
  return all;
}

/// The numbers that stand for sizes in a plug-in's shape function: -1, -2 and so on for those that vary.
class SizeCodes {
 public:
  int64_t code_of(const Dim& size) {
    if (size.is_constant()) return size.constant();
    if (std::ranges::count(varying_, size) == 0) varying_.push_back(size);
    return varying_.begin() - std::ranges::find(varying_, size) - 1;
  }

  Dim size_of(int64_t code) const {
    if (code == 0 || code < -std::ssize(varying_)) fail("a result can't have the size {}", code);
    return code > 0 ? Dim(code) : varying_[-code - 1];
  }

 private:
  Shape varying_;
};

class PluginOperation final : public CustomOperation {
 public:
  PluginOperation(const cntk_plugin_operation& code, PluginSettings settings)
      : code_(code), settings_(std::move(settings)) {
    if (code.create != nullptr) check_plugin_call(code.name, code.create(settings_.plain().data(), &instance_));
  }
  PluginOperation(const PluginOperation&) = delete;
  PluginOperation& operator=(const PluginOperation&) = delete;
  ~PluginOperation() override {
    if (code_.destroy != nullptr) code_.destroy(instance_);
  }

  bool is(const cntk_plugin_operation& code, const PluginSettings& settings) const {
    return &code == &code_ && settings == settings_;
  }

  bool is_row_by_row() const override { return code_.sees_sequences == 0; }
  bool needs_whole_sequences() const override { return code_.sees_sequences != 0; }
  bool has_gradient() const override { return code_.gradient != nullptr; }

  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const override {
    if (operands.size() != code_.operand_count)
      fail("{} takes {} operands, not {}", code_.name, code_.operand_count, operands.size());
    if (operands[0].dtype == DType::f64 && code_.takes_float64 == 0) refuse("{} does not take float64", code_.name);
    SizeCodes codes;
    std::vector<cntk_plugin_operand> given;
    for (const CustomOperand& operand : operands) {
      if (operand.sample.size() > CNTK_PLUGIN_MAX_RANK) refuse("an operand has over {} axes", CNTK_PLUGIN_MAX_RANK);
      given.push_back({static_cast<cntk_layout>(operand.layout), operand.sample.size(), {}});
      std::ranges::transform(operand.sample, given.back().sample, [&](const Dim& size) { return codes.code_of(size); });
    }
    std::vector<cntk_plugin_result> found(code_.result_count, usual_result(given));
    if (code_.shape != nullptr) check_plugin_call(code_.name, code_.shape(instance_, given.data(), found.data()));

    std::vector<CustomResult> results;
    for (const cntk_plugin_result& result : found) {
      if (result.rank > CNTK_PLUGIN_MAX_RANK) fail("a result has over {} axes", CNTK_PLUGIN_MAX_RANK);
      const bool drops_rows = result.per_sequence != 0 || result.rows_of == CustomResult::kNoRows;
      if (is_row_by_row() && drops_rows && usual_result(given).rows_of != CustomResult::kNoRows)
        fail("{} combines rows, so it must set sees_sequences", code_.name);
      results.push_back({{}, result.rows_of, result.per_sequence != 0});
      for (const int64_t code : std::span(result.sample, result.rank))
        results.back().sample.push_back(codes.size_of(code));
    }
    return results;
  }

  State forward(CustomTensors operands, CustomTensors results, bool /*for_gradient*/) const override {
    check_plugin_call(code_.name, code_.forward(instance_, plain(operands).data(), plain(results).data()));
    return nullptr;
  }

  void backward(const State& /*state*/, CustomTensors operands, CustomTensors results, CustomTensors result_gradients,
                CustomTensors operand_gradients) const override {
    check_plugin_call(code_.name, code_.gradient(instance_, plain(operands).data(), plain(results).data(),
                                                 plain(result_gradients).data(), plain(operand_gradients).data()));
  }

 private:
  static cntk_plugin_result usual_result(const std::vector<cntk_plugin_operand>& operands) {
    const auto first =
        std::ranges::find_if(operands, [](const auto& each) { return each.layout != CNTK_LAYOUT_TENSOR; });
    const cntk_plugin_operand& like = first == operands.end() ? operands[0] : *first;
    cntk_plugin_result result{CustomResult::kNoRows, 0, like.rank, {}};
    if (first != operands.end()) result.rows_of = static_cast<int>(first - operands.begin());
    std::ranges::copy(like.sample, result.sample);
    return result;
  }

  const cntk_plugin_operation& code_;
  PluginSettings settings_;
  void* instance_ = nullptr;
};

std::string text_of(const std::string& name, const Attribute& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* integer = std::get_if<int64_t>(&value)) return format("{}", *integer);
  if (const auto* real = std::get_if<double>(&value)) return format("{}", *real);
  fail("the setting {} is neither a number nor a text", quote(name));
}

/// CNTK's files have the entries of a function's state as they are.
PluginSettings settings_of(const Attributes& node, const cntk_plugin_operation& code) {
  const std::string prefix(node.has("plugin_operation") ? kSettingPrefix : "");
  return {code.settings, [&](const std::string& name) {
            const auto found = std::ranges::find(node.entries(), prefix + name, &Attributes::Entry::first);
            return found == node.entries().end() ? std::nullopt : std::optional(text_of(name, found->second));
          }};
}

}  // namespace

Attributes plugin_node(const Plugins& plugins, const std::string& operation, const Attributes& settings,
                       int64_t result) {
  const cntk_plugin_operation* code = plugins.operation(operation);
  if (code == nullptr) {
    const std::vector<std::string> names = plugins.operation_names();
    fail("no plug-in that has been named has the operation {}{}", quote(operation),
         names.empty() ? "" : "; the nearest are " + nearest_names(operation, names));
  }
  const std::vector<std::string> known = setting_names(code->settings);
  Attributes node{
      {"plugin_operation", operation}, {"what", "the plug-in's operation " + quote(operation)}, {"output", result}};
  for (const auto& [name, value] : settings.entries()) {
    if (std::ranges::count(known, name) == 0)
      fail("{} has no setting {}; it has {}", operation, quote(name), known.empty() ? "none" : join(known));
    node.set(std::string(kSettingPrefix) + name, value);
  }
  return node.with("code", std::make_shared<const PluginOperation>(*code, settings_of(node, *code)));
}

void attach_plugins(Network& network, const Plugins& plugins) {
  // The nodes for several results become one call only if they share their code.
  std::vector<std::shared_ptr<const PluginOperation>> made;
  for (NetworkNode& node : network.nodes) {
    if (node.operation != "Foreign") continue;
    Attributes& attributes = node.attributes;
    const cntk_plugin_operation* code = plugins.operation(
        attributes.text_or("plugin_operation", attributes.text_or("class", attributes.text_or("op", ""))));
    if (code == nullptr) continue;
    with_context("node " + quote(node.shown_name()), [&] {
      const PluginSettings settings = settings_of(attributes, *code);
      auto found = std::ranges::find_if(made, [&](const auto& known) { return known->is(*code, settings); });
      if (found == made.end()) found = made.insert(found, std::make_shared<const PluginOperation>(*code, settings));
      attributes.set("code", *found);
    });
  }
}

}  // namespace cntk
