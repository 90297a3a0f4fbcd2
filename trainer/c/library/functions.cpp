// Looking at functions, changing them, and their files.
#include <algorithm>
#include <ranges>

#include "../by_name.h"
#include "api/devices.h"
#include "base/text.h"
#include "brainscript/build.h"
#include "builder/load.h"
#include "functions/files.h"
#include "library.h"
#include "sgd/models.h"

namespace cntk::library {
namespace {

using Kind = functions::Variable::Kind;

std::string name_of(const FunctionView& view) { return view.name.empty() ? view.root->name : view.name; }

std::string operation_of(const FunctionView& view) {
  if (view.is_composite) return "CompositeFunctionOpName";
  return view.root->attributes.text_or(view.root->user ? "op_name" : "block", view.root->operation);
}

VariableList inputs_of(const FunctionView& view, bool is_row_major = false) {
  return view.is_composite ? leaves_behind(view.root->outputs(), is_row_major) : view.root->inputs(is_row_major);
}

Entry inputs_of_kinds(const std::vector<Kind>& kinds) {
  return [kinds](const Datum& a) {
    VariableList found;
    for (const VariablePtr& input : inputs_of(*a["self"].object<FunctionView>(), a["isRowMajor"].flag())) {
      if (std::ranges::count(kinds, input->kind) != 0 && std::ranges::count(found, input) == 0) found.push_back(input);
    }
    return Datum(found);
  };
}

Datum as_string(const FunctionView& view) {
  const auto listed = [](VariableList variables) {
    std::erase_if(variables, [](const VariablePtr& variable) { return variable->has_value(); });
    std::vector<std::string> shown;
    for (const VariablePtr& variable : variables) shown.push_back(variable->shown());
    return join(shown);
  };
  return format("{}{}({}) -> {}", name_of(view), name_of(view).empty() ? operation_of({view.root, false}) : "",
                listed(inputs_of(view)), listed(view.root->outputs()));
}

void find_all(const FunctionPtr& root, const std::string& name, bool enters_blocks, std::vector<Datum>& found) {
  std::vector<FunctionPtr> all = functions_behind(root->outputs());
  if (root->operation == "Combine") all.push_back(root);
  for (const FunctionPtr& function : std::views::reverse(all)) {
    if (function->name == name) found.push_back(view_of(function, false));
    if (function->body && enters_blocks) find_all(function->body, name, true, found);
  }
}

Datum find_all_with_name(const Datum& a) {
  std::vector<Datum> found;
  find_all(root_of(a["self"]), a["name"].text(), a["entersBlocks"].flag(), found);
  return found;
}

functions::Substitutions substitutions_of(const Datum& pairs) {
  functions::Substitutions all;
  for (const Datum& pair : pairs.items) all.emplace_back(pair.items.at(0).variable(), pair.items.at(1).variable());
  return all;
}

Datum clone(const Datum& a) {
  constexpr std::array kMethods{functions::CloneMethod::share, functions::CloneMethod::clone,
                                functions::CloneMethod::freeze};
  const auto method = static_cast<size_t>(a["method"].whole());
  if (method >= kMethods.size()) fail("{} is not a method of cloning", method);
  synchronize_buffers();
  const FunctionView& view = *a["self"].object<FunctionView>();
  return view_of(functions::clone(view.root, kMethods[method], substitutions_of(a["replacements"])), true, view.name);
}

void set_name(const Datum& a) {
  FunctionView& view = *a["self"].object<FunctionView>();
  if (!name_of(view).empty()) fail("the function already has the name {}", quote(name_of(view)));
  view.root->set_name(a["name"].text());
}

void set_attribute(const Datum& a) {
  const FunctionPtr root = root_of(a["self"]);
  const std::string& name = a["name"].text();
  if (name == "dropoutRate" && root->operation == "Dropout") {
    const double rate = a["value"].number();
    if (!(rate >= 0 && rate < 1)) fail("a dropout rate must be at least 0 and less than 1, not {}", rate);
    root->set_attribute(name, rate);
  } else if (name == "rngSeed" && root->attributes.has(name)) {
    for (const char* key : {"rngSeed", "fixedSeed"}) root->set_attribute(key, a["value"].whole());
  } else {
    fail("the attribute {} of {} can't be changed", quote(name), root->operation);
  }
}

const FunctionPtr& block_of(const FunctionView& view) {
  if (!view.root->body) fail("{} is not a block", quote(view.root->uid));
  return view.root;
}

Datum block_arguments(const FunctionView& view) {
  std::vector<VariableList> pairs;
  for (const VariablePtr& formal : block_of(view)->formals) pairs.push_back({formal, formal->actual()});
  return pairs;
}

Datum as_block(const Datum& a) {
  return view_of(make_block(root_of(a["composite"]), substitutions_of(a["argumentsMap"]), a["blockOpName"].text(),
                            a["blockName"].text()));
}

void save(const FunctionPtr& root, const std::string& path, bool as_onnx) {
  synchronize_buffers();
  for (const std::string& note :
       functions::save(root, path, as_onnx ? functions::FileFormat::onnx : functions::FileFormat::cntk_if_possible))
    warn(note);
}

Datum saved_bytes(const Datum& a) {
  synchronize_buffers();
  return Datum::of_bytes(save_bytes(root_of(a["self"])));
}

Datum load(const Datum& a) {
  const functions::UserFactory factory = user_factory(a["factory"]);
  return view_of(a["path"].is_given() ? functions::load(a["path"].text(), factory).root
                                      : functions::load_bytes(a["bytes"].bytes(), factory).root);
}

/// For the evaluators of CNTK's V1: the model that a config names or builds, its outputs, and its device.
Datum configured(const Datum& a) {
  const Config config = Config::from_text(a["config"].text(), "the network's description");
  const Network network = has_network_builder(config)
                              ? build_network(config, {.dtype = a["isDouble"].flag() ? DType::f64 : DType::f32}).network
                              : read_network(config.at("modelPath").path());
  std::vector<int> outputs = sgd::nodes_named(network, config.find("outputNodeNames"));
  if (outputs.empty()) outputs = default_outputs(network);
  std::vector<std::string> uids;
  for (const int node : outputs) uids.push_back(network.nodes[node].uid);
  if (config.has("numCPUThreads"))
    functions::set_thread_count(static_cast<int>(std::max<int64_t>(config.integer("numCPUThreads", 0), 0)));
  const std::string id = config.text("deviceId", "auto");
  const int64_t gpu = id == "cpu" ? -1 : id != "auto" ? config.integer("deviceId", -1) : gpu_count() > 0 ? 0 : -1;
  return Datum::dictionary({{"model", view_of(functions::to_function(network))}, {"outputs", uids}, {"gpu", gpu}});
}

/// By name or uid.
Datum find_variable(const Datum& a) { return functions::find_behind(root_of(a["self"])->outputs(), a["name"].text()); }

Entry property(const std::function<Datum(const FunctionView&)>& get) {
  return [get](const Datum& a) { return get(*a["self"].object<FunctionView>()); };
}

}  // namespace

Datum view_of(const FunctionPtr& root, bool is_composite, const std::string& name) {
  return {std::make_shared<FunctionView>(root, is_composite, name), root.get()};
}

Table function_entries() {
  using View = const FunctionView&;
  return {{"Function.Name", property(name_of)},
          {"Function.Uid", property([](View f) { return f.root->uid; })},
          {"Function.OpName", property(operation_of)},
          {"Function.AsString", property(as_string)},
          {"Function.IsComposite", property([](View f) { return f.is_composite; })},
          {"Function.IsBlock", property([](View f) { return f.root->body != nullptr; })},
          {"Function.RootFunction", property([](View f) { return view_of(f.root, false); })},
          {"Function.BlockRoot", property([](View f) { return view_of(block_of(f)->body, false); })},
          {"Function.BlockArgumentsMapping", property(block_arguments)},
          {"Function.Attributes", property([](View f) { return dictionary_of(f.root->attributes); })},
          {"Function.Output", property([](View f) { return f.root->output(); })},
          {"Function.Outputs", property([](View f) { return f.root->outputs(); })},
          {"Function.Inputs",
           [](const Datum& a) { return inputs_of(*a["self"].object<FunctionView>(), a["isRowMajor"].flag()); }},
          {"Function.Arguments", inputs_of_kinds({Kind::input, Kind::placeholder, Kind::output})},
          {"Function.Parameters", inputs_of_kinds({Kind::parameter})},
          {"Function.Constants", inputs_of_kinds({Kind::constant})},
          {"Function.Placeholders", inputs_of_kinds({Kind::placeholder})},
          {"Function.FindAllWithName", find_all_with_name},
          {"Function.FindVariable", find_variable},
          {"Function.SetName", without_result(set_name)},
          {"Function.SetAttribute", without_result(set_attribute)},
          {"Function.Clone", clone},
          {"Function.ReplacePlaceholders", without_result([](const Datum& a) {
             replace_placeholders(root_of(a["self"]), substitutions_of(a["replacements"]));
           })},
          {"Function.Save",
           without_result([](const Datum& a) { save(root_of(a["self"]), a["path"].text(), a["format"].flag()); })},
          {"Function.SavedBytes", saved_bytes},
          {"Function.Restore", without_result([](const Datum& a) { restore(root_of(a["self"]), root_of(load(a))); })},
          {"Function.Load", load},
          {"Function.FromConfig", configured},
          {"AsComposite", [](const Datum& a) { return view_of(root_of(a["rootFunction"]), true, a["name"].text()); }},
          {"AsBlock", as_block}};
}

}  // namespace cntk::library
