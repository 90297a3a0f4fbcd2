// The C functions for the library as a whole, and for variables.
#include "base/text.h"
#include "builder/load.h"
#include "by_name.h"
#include "functions/files.h"
#include "handles.h"
#include "plugins/plugins.h"

namespace cntk::functions {
namespace {

VariablePtr node_of(const Network& network, const char* name) {
  const std::vector<int> nodes = name == nullptr ? default_outputs(network) : std::vector{find_node(network, name)};
  if (nodes.size() != 1) fail("the model has {} outputs; name the one that you want", nodes.size());
  Network part = network;
  part.roots = nodes;
  part.tags.clear();
  return find_behind(to_function(part)->outputs(), network.nodes[nodes[0]].uid);
}

Batch evaluate(cntk_variable& handle, const cntk_minibatch* minibatch, const std::string& device) {
  if (handle.variable->has_value()) return Batch::dense(handle.variable->value());
  Computation& computation =
      handle.computations.try_emplace(device, Goal{.outputs = {handle.variable}, .device = device}).first->second;
  std::vector<Batch> data;
  for (const VariablePtr& input : computation.arguments())
    data.push_back(required(minibatch, "minibatch").data_for(*input));
  return computation.run(std::move(data)).at(0);
}

}  // namespace

VariablePtr find_behind(const VariableList& roots, const std::string& name) {
  VariableList all = leaves_behind(roots);
  for (const FunctionPtr& function : functions_behind(roots))
    std::ranges::copy(function->outputs(), std::back_inserter(all));
  std::vector<std::string> names;
  for (const VariablePtr& variable : all) names.push_back(variable->name.empty() ? variable->uid : variable->name);
  std::erase_if(all, [&](const VariablePtr& variable) { return variable->name != name && variable->uid != name; });
  if (all.empty() || name.empty())
    fail("there is no variable {}; the nearest are {}", quote(name), nearest_names(name, names));
  if (all.size() > 1)
    fail("{} variables are called {}; give a uid, such as {}", all.size(), quote(name), quote(all[0]->uid));
  return all[0];
}

VariablePtr load_node(const std::string& path, const char* name) {
  const Network network = read_network(path);
  return with_context(path, [&] { return node_of(network, name); });
}

void close_loop(const VariablePtr& state, const VariablePtr& next) {
  if (next->owner == nullptr) fail("{} is not computed from the placeholder", next->shown());
  if (next->type.shape != state->type.shape)
    fail("the state has the shape {}, but its next value has {}", to_string(sample_of(state)),
         to_string(sample_of(next)));
  replace_placeholders(next->owner->shared_from_this(), {{state, next}});
}

VariableList variables_of(const cntk_variable* const* handles, size_t count, std::string_view name) {
  VariableList all;
  while (all.size() < count) all.push_back(required((&required(handles, name))[all.size()], name).variable);
  return all;
}

}  // namespace cntk::functions

using cntk::guarded;
using cntk::required;
namespace functions = cntk::functions;

cntk_variable::cntk_variable(functions::VariablePtr held) : variable(std::move(held)) {
  const functions::VariableType& type = variable->type;
  const int axes = type.axes.value_or(functions::DynamicAxes{}).count();
  shape.resize(axes > 0 ? 1 : 0, -1);
  for (const int64_t size : type.shape.value_or(cntk::Ints{})) shape.push_back(std::max<int64_t>(size, -1));
  const cntk::DType dtype = type.dtype.value_or(cntk::DType::f32);
  port = {(variable->name.empty() ? variable->uid : variable->name).c_str(),
          variable->uid.c_str(),
          shape.data(),
          shape.size(),
          cntk::public_type(cntk::computed_as(dtype)),
          static_cast<cntk_layout>(axes),
          type.sparse ? 1 : 0,
          cntk::public_type(dtype)};
}

const char* cntk_train_last_error() { return cntk::last_error; }

cntk_status cntk_train_set_threads(int threads) {
  return guarded([&] { functions::set_thread_count(threads); });
}

void cntk_train_set_seed(uint64_t seed) {
  // Seeds count up from this, so neighbouring ones must lie far apart.
  functions::reset_seeds(cntk::random_stream(seed, 0) - cntk::random_stream(0, 0), false);
}

cntk_status cntk_train_add_plugin(const char* path) {
  return guarded([&] { cntk::add_program_plugin(&required(path, "path")); });
}

cntk_status cntk_variable_create(const char* operation, const cntk_variable* const* operands, size_t operand_count,
                                 const cntk_setting* settings, size_t setting_count, cntk_variable** variable) {
  return guarded([&] {
    required(variable, "variable") = nullptr;
    *variable = new cntk_variable(functions::create_variable(
        &required(operation, "operation"), functions::variables_of(operands, operand_count, "operands"),
        {settings, setting_count}));
  });
}

cntk_status cntk_variable_close_loop(const cntk_variable* placeholder, const cntk_variable* value) {
  return guarded(
      [&] { functions::close_loop(required(placeholder, "placeholder").variable, required(value, "value").variable); });
}

cntk_status cntk_variable_load(const char* path, const char* node, cntk_variable** variable) {
  return guarded([&] {
    required(variable, "variable") = nullptr;
    *variable = new cntk_variable(functions::load_node(&required(path, "path"), node));
  });
}

cntk_status cntk_variable_save(const cntk_variable* const* outputs, size_t count, const char* path,
                               cntk_format format) {
  return guarded([&] {
    if (count == 0) cntk::fail("a model needs an output");
    if (format != CNTK_FORMAT_NATIVE && format != CNTK_FORMAT_ONNX)
      cntk::fail("{} is not a format", static_cast<int>(format));
    functions::save(functions::make_function("Combine", functions::variables_of(outputs, count, "outputs")),
                    &required(path, "path"),
                    format == CNTK_FORMAT_ONNX ? functions::FileFormat::onnx : functions::FileFormat::native);
  });
}

void cntk_variable_free(cntk_variable* variable) { cntk::free_handle(variable); }

const cntk_port* cntk_variable_port(const cntk_variable* variable) {
  return variable == nullptr ? nullptr : &variable->port;
}

cntk_status cntk_variable_find(const cntk_variable* from, const char* name, cntk_variable** found) {
  return guarded([&] {
    required(found, "found") = nullptr;
    *found = new cntk_variable(functions::find_behind({required(from, "from").variable}, &required(name, "name")));
  });
}

cntk_status cntk_variable_leaves(const cntk_variable* from, cntk_leaves kind, cntk_variable** found, size_t room,
                                 size_t* count) {
  return guarded([&] {
    using Kind = functions::Variable::Kind;
    if (kind != CNTK_LEAVES_INPUTS && kind != CNTK_LEAVES_PARAMETERS)
      cntk::fail("{} is not a kind of leaf", static_cast<int>(kind));
    const Kind wanted = kind == CNTK_LEAVES_INPUTS ? Kind::input : Kind::parameter;
    functions::VariableList leaves = functions::leaves_behind({required(from, "from").variable}, true);
    std::erase_if(leaves, [&](const functions::VariablePtr& leaf) { return leaf->kind != wanted; });
    required(count, "count") = leaves.size();
    if (leaves.size() > room) return;
    std::vector<std::unique_ptr<cntk_variable>> handles;
    for (const functions::VariablePtr& leaf : leaves) handles.push_back(std::make_unique<cntk_variable>(leaf));
    for (size_t i = 0; i < handles.size(); ++i) {
      cntk_variable*& place = (&required(found, "found"))[i];
      place = handles[i].release();
    }
  });
}

cntk_status cntk_variable_evaluate(cntk_variable* variable, const cntk_minibatch* minibatch, const char* device,
                                   cntk_tensor* value) {
  return guarded([&] {
    cntk_variable& handle = required(variable, "variable");
    handle.value = functions::evaluate(handle, minibatch, functions::device_or_cpu(device));
    cntk::give(cntk::public_tensor(handle.value.view()), required(value, "value"));
  });
}

cntk_status cntk_variable_assign(const cntk_variable* variable, const cntk_tensor* value) {
  return guarded([&] {
    const functions::Batch given = functions::batch_of(value);
    if (given.is_sparse()) cntk::fail("the value must be dense");
    required(variable, "variable").variable->set_value(given.values);
  });
}
