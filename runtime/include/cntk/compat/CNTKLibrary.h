// The evaluation part of CNTK's V2 library, as a C++11 header over libcntkeval: load a model, find and combine its
// nodes, and evaluate them. A function serves one thread at a time; clone it for each other thread.
#pragma once

// NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
// Programs count on CNTK's header to bring these in.
#include <array>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <istream>
#include <iterator>
#include <mutex>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "detail/device.h"
#include "detail/value.h"
#include "detail/variable.h"

namespace CNTK {

/// Weights never change here, so clones share them whichever is asked for.
enum class ParameterCloningMethod { Share, Clone, Freeze };
/// A format is recognised by its bytes, whichever is named.
enum class ModelFormat { CNTKv2, ONNX };

class Function : public std::enable_shared_from_this<Function> {
 public:
  /// The model is compiled by Evaluate(), for the outputs and the device that it is given.
  static FunctionPtr Load(const std::wstring& path, const DeviceDescriptor& /*device*/ = DeviceDescriptor::CPUDevice(),
                          ModelFormat /*format*/ = ModelFormat::CNTKv2) {
    return Whole(cntk::compat::Network(cntk::compat::narrow(path)));
  }
  static FunctionPtr Load(const char* bytes, size_t size,
                          const DeviceDescriptor& /*device*/ = DeviceDescriptor::CPUDevice()) {
    return Whole(cntk::compat::Network(bytes, size));
  }
  static FunctionPtr Load(std::istream& stream, const DeviceDescriptor& device = DeviceDescriptor::CPUDevice()) {
    const std::string bytes(std::istreambuf_iterator<char>(stream), {});
    return Load(bytes.data(), bytes.size(), device);
  }

  const std::wstring& Name() const { return name_; }
  const std::wstring& Uid() const { return uid_; }
  const std::wstring& OpName() const { return operation_; }
  std::wstring AsString() const { return operation_ + L"('" + (name_.empty() ? uid_ : name_) + L"')"; }
  FunctionPtr RootFunction() { return shared_from_this(); }

  std::vector<Variable> Arguments() const { return arguments_; }
  std::vector<Variable> Outputs() const { return results_; }
  Variable Output() const {
    if (outputs_.size() != 1)
      throw std::runtime_error("the function has " + std::to_string(outputs_.size()) +
                               " outputs; choose one with Outputs() or FindByName()");
    return results_[0];
  }

  std::vector<FunctionPtr> FindAllWithName(const std::wstring& name, bool inside_blocks = false) const {
    const std::string wanted = cntk::compat::narrow(name);
    std::vector<FunctionPtr> found;
    std::set<std::wstring> uids;
    for (const size_t node : network_.behind(outputs_)) {
      if (network_[node].name != wanted || (network_[node].in_block != 0 && !inside_blocks)) continue;
      const FunctionPtr owner = Variable(network_, node).Owner();
      if (owner && uids.insert(owner->Uid()).second) found.push_back(owner);
    }
    return found;
  }
  /// Null if there is none.
  FunctionPtr FindByName(const std::wstring& name, bool inside_blocks = false) const {
    const std::vector<FunctionPtr> found = FindAllWithName(name, inside_blocks);
    if (found.size() > 1) throw std::runtime_error("several functions are called '" + cntk::compat::narrow(name) + "'");
    return found.empty() ? nullptr : found[0];
  }

  /// The clone has the same variables, and recurrent state of its own.
  FunctionPtr Clone(ParameterCloningMethod /*method*/ = ParameterCloningMethod::Clone) const {
    return FunctionPtr(new Function(network_, outputs_, name_, uid_, operation_));
  }
  FunctionPtr CloneFlattened(ParameterCloningMethod method = ParameterCloningMethod::Share) const {
    return Clone(method);
  }

  /// The outputs may be any variables of the model. A null value is replaced, and any other is overwritten.
  void Evaluate(const std::unordered_map<Variable, ValuePtr>& arguments,
                std::unordered_map<Variable, ValuePtr>& outputs,
                const DeviceDescriptor& device = DeviceDescriptor::UseDefaultDevice()) {
    cntk::compat::Feeds feeds;
    for (const auto& argument : arguments) {
      if (!argument.second) throw std::invalid_argument("the value for '" + ShownName(argument.first) + "' is null");
      feeds[NodeOf(argument.first)] = argument.second->As(argument.first);
    }
    std::map<size_t, ValuePtr*> wanted;
    for (auto& output : outputs) wanted[NodeOf(output.first)] = &output.second;
    cntk::compat::Nodes nodes;
    for (const auto& output : wanted) nodes.push_back(output.first);

    const int gpu = device.Type() == DeviceKind::GPU ? static_cast<int>(device.Id()) : -1;
    cntk::compat::Evaluator& evaluator =
        evaluators_.get(network_, nodes, gpu, static_cast<int>(detail::thread_limit()));
    const std::vector<cntk::compat::Sequences> results = evaluator.run(feeds);
    for (size_t i = 0; i < results.size(); ++i) Value::Store(results[i], evaluator.output_layout(i), *wanted[nodes[i]]);
  }
  void Forward(const std::unordered_map<Variable, ValuePtr>& arguments, std::unordered_map<Variable, ValuePtr>& outputs,
               const DeviceDescriptor& device = DeviceDescriptor::UseDefaultDevice()) {
    Evaluate(arguments, outputs, device);
  }

 private:
  friend class Variable;
  friend FunctionPtr Combine(const std::vector<Variable>& operands, const std::wstring& name);

  Function(cntk::compat::Network network, cntk::compat::Nodes outputs, std::wstring name, std::wstring uid,
           std::wstring operation)
      : network_(std::move(network)),
        outputs_(std::move(outputs)),
        name_(std::move(name)),
        uid_(std::move(uid)),
        operation_(std::move(operation)) {}

  static FunctionPtr Whole(const cntk::compat::Network& network) {
    const cntk::compat::Nodes roots = network.roots();
    const FunctionPtr root = roots.size() == 1 ? Variable(network, roots[0]).Owner() : nullptr;
    return root ? FunctionPtr(new Function(network, roots, root->name_, root->uid_, root->operation_))
                : Combined(network, roots, L"");
  }
  static FunctionPtr Combined(const cntk::compat::Network& network, const cntk::compat::Nodes& nodes,
                              const std::wstring& name) {
    return FunctionPtr(new Function(network, nodes, name, L"Combine", L"Combine"));
  }

  std::vector<Variable> VariablesOf(const cntk::compat::Nodes& nodes) const {
    std::vector<Variable> variables;
    for (const size_t node : nodes) variables.push_back(Variable(network_, node));
    return variables;
  }
  static std::string ShownName(const Variable& variable) { return variable.network_.shown_name(variable.node_); }
  size_t NodeOf(const Variable& variable) const {
    if (variable.network_.get() != network_.get())
      throw std::invalid_argument("'" + ShownName(variable) + "' belongs to another model");
    return variable.node_;
  }

  cntk::compat::Network network_;
  cntk::compat::Nodes outputs_;
  std::wstring name_, uid_, operation_;
  std::vector<Variable> arguments_ = VariablesOf(network_.arguments(outputs_));
  std::vector<Variable> results_ = VariablesOf(outputs_);
  cntk::compat::Evaluators evaluators_;
};

/// The operands must be of one loaded model.
inline FunctionPtr Combine(const std::vector<Variable>& operands, const std::wstring& name = L"") {
  if (operands.empty()) throw std::invalid_argument("there is nothing to combine");
  const FunctionPtr model = Function::Combined(operands[0].network_, {}, name);
  cntk::compat::Nodes nodes;
  for (const Variable& operand : operands) nodes.push_back(model->NodeOf(operand));
  return Function::Combined(model->network_, nodes, name);
}

/// Every function here can be evaluated as it is, so this only copies it.
inline FunctionPtr AsComposite(const FunctionPtr& root, const std::wstring& name = L"") {
  if (!root) throw std::invalid_argument("the function is null; FindByName() gives that for a name that it can't find");
  return name.empty() ? root->Clone() : Combine(root->Outputs(), name);
}

inline Variable::Variable(const FunctionPtr& function) {
  if (!function) throw std::invalid_argument("a null function has no output");
  *this = function->Output();
}

inline Variable::operator FunctionPtr() const { return IsOutput() ? Owner() : Combine({*this}); }

inline FunctionPtr Variable::Owner() const {
  if (!IsOutput()) return nullptr;
  // The results of one function are nodes whose uids differ only in a final "_Output_N".
  const std::string uid = network_[node_].uid;
  const size_t stem = uid.rfind("_Output_");
  std::map<std::string, size_t> results = {{uid, node_}};
  for (size_t node = 0; stem != std::string::npos && cntk_network_node(network_.get(), node) != nullptr; ++node) {
    const std::string other = network_[node].uid;
    if (other.rfind("_Output_") == stem && other.compare(0, stem, uid, 0, stem) == 0) results[other] = node;
  }
  cntk::compat::Nodes nodes;
  for (const auto& result : results) nodes.push_back(result.second);
  return FunctionPtr(new Function(network_, nodes, Name(), cntk::compat::widen(uid.substr(0, stem)),
                                  cntk::compat::widen(network_[node_].operation)));
}

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-identifier-naming,readability-container-contains,google-explicit-constructor)
