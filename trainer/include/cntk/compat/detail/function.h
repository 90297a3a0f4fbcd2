// Part of CNTKLibrary.h: functions, those of the library and those that users define.
#pragma once

// NOLINTBEGIN(modernize-*,readability-*,google-explicit-constructor)
#include <istream>
#include <iterator>

#include "value.h"

namespace CNTK {

enum class ParameterCloningMethod { Share, Clone, Freeze };
/// In loading, a format is recognised by its bytes, whichever is named.
enum class ModelFormat { CNTKv2, ONNX };
enum class PaddingMode { CONSTANTPAD, REFLECTPAD, SYMMETRICPAD };
enum class PoolingType { Max, Average };
enum : int { TimesNoInferredInputRank = -1, TimesReduceSequenceAxisWithoutInferredInputRank = -2 };

/// What Forward() leaves for Backward().
class BackPropState : public std::enable_shared_from_this<BackPropState> {
 public:
  BackPropState(FunctionPtr function, const DeviceDescriptor& device, detail::Values saved = {})
      : m_function(std::move(function)), m_forwardComputeDevice(device), m_savedForwardPropValues(std::move(saved)) {}
  virtual ~BackPropState() = default;

  FunctionPtr Function() const { return m_function; }
  DeviceDescriptor Device() const { return m_forwardComputeDevice; }
  const detail::Values& SavedForwardPropValues() const { return m_savedForwardPropValues; }

 protected:
  FunctionPtr m_function;
  DeviceDescriptor m_forwardComputeDevice;
  detail::Values m_savedForwardPropValues;

 private:
  friend class CNTK::Function;
  detail::Handle handle_;
};
using BackPropStatePtr = std::shared_ptr<BackPropState>;

using UDFDeserializeCallback =
    std::function<FunctionPtr(const std::vector<Variable>&, const std::wstring&, const Dictionary&)>;

/// One operation, or as a composite, all that it is computed from. Calls of one function take turns, so clone it for
/// each thread. To define a function, override the protected Forward(), InferOutputs(), Backward() and OpName().
class Function : public std::enable_shared_from_this<Function> {
  using Values = detail::Values;
  using Variables = std::vector<Variable>;
  using Replacements = std::unordered_map<Variable, Variable>;
  using Where = const DeviceDescriptor&;

 public:
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;
  virtual ~Function() = default;

  /// The model is compiled by Evaluate(), for the outputs and the device that it is given.
  static FunctionPtr Load(const std::wstring& path, Where = DeviceDescriptor::CPUDevice(),
                          ModelFormat = ModelFormat::CNTKv2) {
    return detail::call<FunctionPtr>("Function.Load", {{"path", path}, {"factory", Factory()}});
  }
  static FunctionPtr Load(const char* bytes, size_t size, Where = DeviceDescriptor::CPUDevice()) {
    const auto extent = static_cast<int64_t>(size);
    const auto tensor = std::make_shared<cntk_tensor>();
    *tensor = {sizeof(cntk_tensor), bytes, &extent, 1, CNTK_TYPE_UINT8, nullptr, 0, nullptr, nullptr, CNTK_MEMORY_HOST};
    return detail::call<FunctionPtr>(
        "Function.Load", {{"bytes", detail::Datum::Of(CNTK_DATUM_TENSOR, 0, tensor)}, {"factory", Factory()}});
  }
  static FunctionPtr Load(std::istream& stream, Where device = DeviceDescriptor::CPUDevice()) {
    const std::string bytes(std::istreambuf_iterator<char>(stream), {});
    return Load(bytes.data(), bytes.size(), device);
  }
  void Save(const std::wstring& path, ModelFormat format = ModelFormat::CNTKv2, bool /*external_files*/ = false) const {
    Get<void>("Function.Save", {{"path", path}, {"format", format}});
  }
  void Save(std::vector<unsigned char>& bytes) const {
    const detail::Reply reply("Function.SavedBytes", {{"self", Pack()}});
    const cntk_tensor& saved = *static_cast<const cntk_tensor*>(reply.get().pointer);
    bytes.assign(static_cast<const unsigned char*>(saved.values),
                 static_cast<const unsigned char*>(saved.values) + saved.shape[0]);
  }
  void Restore(const std::wstring& path) { Get<void>("Function.Restore", {{"path", path}, {"factory", Factory()}}); }

  const std::wstring& Name() const { return Kept<std::wstring>("Function.Name"); }
  void SetName(const std::wstring& name) {
    Get<void>("Function.SetName", {{"name", name}});
    name_ = name;
  }
  const std::wstring& Uid() const { return Kept<std::wstring>("Function.Uid"); }
  virtual const std::wstring& OpName() const {
    if (!handle_) throw std::logic_error("a user-defined function must override OpName()");
    return Kept<std::wstring>("Function.OpName");
  }
  std::wstring AsString(bool = true) const { return Get<std::wstring>("Function.AsString"); }
  bool IsComposite() const { return Get<bool>("Function.IsComposite"); }
  bool IsPrimitive() const { return !IsComposite(); }
  bool IsBlock() const { return Get<bool>("Function.IsBlock"); }
  FunctionPtr RootFunction() const { return Get<FunctionPtr>("Function.RootFunction"); }
  FunctionPtr BlockRoot() const { return Get<FunctionPtr>("Function.BlockRoot"); }
  std::vector<std::pair<Variable, Variable>> BlockArgumentsMapping() const {
    return Get<std::vector<std::pair<Variable, Variable>>>("Function.BlockArgumentsMapping");
  }
  /// Those of the library's operations are whole numbers, reals, texts and vectors.
  const Dictionary& Attributes() const {
    if (handle_) attributes_ = Get<Dictionary>("Function.Attributes");
    return attributes_;
  }
  void SetAttribute(const std::wstring& name, const DictionaryValue& value) {
    Get<void>("Function.SetAttribute", {{"name", name}, {"value", value}});
  }

  Variables Inputs(bool row_major = false) const { return Listed("Function.Inputs", row_major); }
  Variables Arguments(bool row_major = false) const { return Listed("Function.Arguments", row_major); }
  Variables Placeholders() const { return Listed("Function.Placeholders"); }
  Variables Outputs() const { return Listed("Function.Outputs"); }
  Variable Output() const { return Remembered(Get<Variable>("Function.Output")); }
  std::vector<Parameter> Parameters() const { return Listed<Parameter>("Function.Parameters"); }
  std::vector<Constant> Constants() const { return Listed<Constant>("Function.Constants"); }

  std::vector<FunctionPtr> FindAllWithName(const std::wstring& name, bool inside_blocks = false) const {
    return Get<std::vector<FunctionPtr>>("Function.FindAllWithName", {{"name", name}, {"entersBlocks", inside_blocks}});
  }
  /// Null if there is none.
  FunctionPtr FindByName(const std::wstring& name, bool inside_blocks = false) const {
    const std::vector<FunctionPtr> found = FindAllWithName(name, inside_blocks);
    if (found.size() > 1) throw std::runtime_error("several functions are called '" + detail::narrow(name) + "'");
    return found.empty() ? nullptr : found[0];
  }

  /// The clone has inputs, outputs and recurrent state of its own.
  FunctionPtr Clone(ParameterCloningMethod method = ParameterCloningMethod::Clone,
                    const Replacements& replacements = {}) const {
    return Get<FunctionPtr>("Function.Clone", {{"method", method}, {"replacements", replacements}});
  }
  /// Blocks cost nothing here, so they stay.
  FunctionPtr CloneFlattened(ParameterCloningMethod method = ParameterCloningMethod::Share) const {
    return Clone(method);
  }
  FunctionPtr ReplacePlaceholders(const Replacements& replacements) {
    Get<void>("Function.ReplacePlaceholders", {{"replacements", replacements}});
    return shared_from_this();
  }
  FunctionPtr ReplacePlaceholder(const Variable& replacement) {
    if (Placeholders().size() != 1) throw std::invalid_argument("the function has no placeholder, or several");
    return ReplacePlaceholders({{Placeholders()[0], replacement}});
  }

  /// The outputs may be any variables of the model. A null value is replaced, and any other is overwritten.
  void Evaluate(const Values& arguments, Values& outputs, Where device = DeviceDescriptor::UseDefaultDevice()) {
    Forward(arguments, outputs, device);
  }
  /// With `retained`, it computes as training does.
  BackPropStatePtr Forward(const Values& arguments, Values& outputs,
                           Where device = DeviceDescriptor::UseDefaultDevice(),
                           const std::unordered_set<Variable>& retained = {},
                           const std::unordered_set<Variable>& /*without_gradients*/ = {}) {
    const detail::Reply reply("Function.Forward", {{"self", Pack()},
                                                   {"arguments", detail::feeds(arguments)},
                                                   {"outputs", detail::keys(outputs)},
                                                   {"retained", retained},
                                                   {"device", device}});
    detail::store(reply["values"], outputs);
    if (retained.empty()) return nullptr;
    BackPropStatePtr state = MakeSharedObject<BackPropState>(shared_from_this(), device);
    state->handle_ = detail::unpack<detail::Handle>(reply["state"]);
    return state;
  }
  virtual void Backward(const BackPropStatePtr& state, const Values& root_gradients, Values& gradients) {
    if (!state || !state->handle_)
      throw std::logic_error("there is no state of Forward() to go back from, or Backward() is not defined");
    const detail::Reply reply("Function.Backward", {{"self", Pack()},
                                                    {"state", state->handle_},
                                                    {"rootGradients", detail::feeds(root_gradients)},
                                                    {"inputs", detail::keys(gradients)}});
    detail::store(reply.get(), gradients);
  }
  void Gradients(const Values& arguments, const Variable& root, Values& gradients, Values& outputs,
                 Where device = DeviceDescriptor::UseDefaultDevice()) {
    const detail::Reply reply("Function.Gradients", {{"self", Pack()},
                                                     {"arguments", detail::feeds(arguments)},
                                                     {"root", root},
                                                     {"inputs", detail::keys(gradients)},
                                                     {"outputs", detail::keys(outputs)},
                                                     {"device", device}});
    detail::store(reply.get(), outputs);
    detail::store(reply.get(), gradients, outputs.size());
  }
  void Gradients(const Values& arguments, Values& gradients, Values& outputs,
                 Where device = DeviceDescriptor::UseDefaultDevice()) {
    Gradients(arguments, Output(), gradients, outputs, device);
  }
  void Gradients(const Values& arguments, Values& gradients, Where device = DeviceDescriptor::UseDefaultDevice()) {
    Values none;
    Gradients(arguments, gradients, none, device);
  }

  // For user-defined functions.
  virtual size_t CurrentVersion() const { return 1; }
  /// What the callback is given when the function is loaded. If it is empty, that is the attributes.
  virtual Dictionary Serialize() const { return Dictionary(); }
  virtual FunctionPtr Clone(const Variables& inputs) {
    const UDFDeserializeCallback make = Registered(OpName());
    if (!make)
      throw std::logic_error("to be cloned, " + detail::narrow(OpName()) + " must override Clone() or be registered");
    return make(inputs, Name(), State());
  }
  static void RegisterUDFDeserializeCallback(const std::wstring& operation, const UDFDeserializeCallback& make) {
    Registered(operation, make);
  }
  /// `module` is a shared library, without ".so". It is opened when it is first needed.
  static void RegisterNativeUserFunction(const std::wstring& operation, const std::wstring& module,
                                         const std::wstring& factory) {
    Registered(
        operation, [module, factory](const Variables& inputs, const std::wstring& name, const Dictionary& state) {
          const auto symbol = detail::call<size_t>("UserFunction.Factory", {{"module", module}, {"factory", factory}});
          using Make = Function*(const Variable*, size_t, const Dictionary*, const wchar_t*);
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          const FunctionPtr made(reinterpret_cast<Make*>(symbol)(inputs.data(), inputs.size(), &state, name.c_str()));
          return detail::call<FunctionPtr>("AsComposite", {{"rootFunction", made}, {"name", name}});
        });
  }
  static FunctionPtr NativeUserFunction(const std::wstring& operation, const Variables& operands,
                                        const Dictionary& settings, const std::wstring& name = L"") {
    const UDFDeserializeCallback make = Registered(operation);
    if (!make) throw std::invalid_argument(detail::narrow(operation) + " has not been registered");
    return make(operands, name, settings);
  }

  /// The library's function owns a user's object. So that has only a weak reference, and makes another if it must.
  detail::Datum Pack() const {
    if (handle_) return handle_;
    const detail::Handle known =
        weak_ ? detail::call<detail::Handle>("UserFunction.Find", {{"function", weak_}}) : nullptr;
    if (known) return known;
    const FunctionPtr self = std::const_pointer_cast<Function>(shared_from_this());
    const auto code = [self](const std::string& method, const cntk_datum& arguments) {
      return self->Serve(method, arguments);
    };
    return detail::call<detail::Handle>(
        "UserFunction.Create",
        {{"code", detail::Callback::Of(code)}, {"operands", inputs_}, {"opName", OpName()}, {"name", name_}});
  }
  static FunctionPtr Unpack(const cntk_datum& datum);

 protected:
  Function(Variables inputs, const Dictionary& attributes, std::wstring name = L"")
      : inputs_(std::move(inputs)), attributes_(attributes), name_(std::move(name)) {}
  Function(Variables inputs, std::wstring name = L"") : Function(std::move(inputs), Dictionary(), std::move(name)) {}

  /// It runs on the host, whatever the device.
  virtual BackPropStatePtr Forward(const std::vector<ValuePtr>& inputs, Values& outputs, Where device,
                                   const std::unordered_set<Variable>& retained) = 0;
  virtual void InferOutputs(Variables& outputs) = 0;

 private:
  class BuiltIn;

  template <typename T>
  T Get(const char* name, detail::Datum::Entries arguments = {}) const {
    arguments.emplace_back("self", Pack());
    return detail::call<T>(name, arguments);
  }
  template <typename T>
  const T& Kept(const char* name) const {
    return fields_.keep(name, Get<T>(name));
  }
  /// References to the names and shapes of a function's variables last as long as it does.
  Variable Remembered(const Variable& variable) const {
    return handle_ ? fields_.keep(std::to_string(variable.GetHashValue()), variable) : variable;
  }
  template <typename T = Variable>
  std::vector<T> Listed(const char* name, bool row_major = false) const {
    std::vector<T> all;
    for (const Variable& variable : Get<Variables>(name, {{"isRowMajor", row_major}}))
      all.emplace_back(Remembered(variable));
    return all;
  }

  static UDFDeserializeCallback Registered(const std::wstring& operation,
                                           const UDFDeserializeCallback& anew = nullptr) {
    static std::mutex mutex;
    static std::map<std::wstring, UDFDeserializeCallback> known;
    const std::lock_guard<std::mutex> lock(mutex);
    if (anew) known[operation] = anew;
    return known[operation];
  }
  static detail::Datum Factory() {
    return detail::Callback::Of([](const std::string& /*method*/, const cntk_datum& given) -> detail::Datum {
      const UDFDeserializeCallback make = Registered(detail::unpack<std::wstring>(detail::entry(given, "opName")));
      if (!make) return {};
      return make(detail::unpack<Variables>(detail::entry(given, "operands")),
                  detail::unpack<std::wstring>(detail::entry(given, "name")),
                  detail::unpack<Dictionary>(detail::entry(given, "state")));
    });
  }

  Dictionary State() const {
    Dictionary state = Serialize();
    return state.Size() > 0 ? state : attributes_;
  }

  detail::Datum Serve(const std::string& method, const cntk_datum& given) {
    if (method == "Forward") return ServeForward(given);
    if (method == "Clone") return Clone(detail::unpack<Variables>(detail::entry(given, "operands")));
    if (method == "Serialize") return detail::Datum::Dictionary({{"opName", OpName()}, {"state", State()}});
    Variables outputs;
    if (method == "InferOutputs") InferOutputs(outputs);
    if (method == "MoveTo") weak_ = detail::unpack<detail::Handle>(detail::entry(given, "function"));
    return outputs;
  }

  detail::Datum ServeForward(const cntk_datum& given) {
    const Variables outputs = Outputs();
    Values results;
    std::unordered_set<Variable> retained;
    for (const Variable& output : outputs) results[output] = nullptr;
    if (detail::unpack<bool>(detail::entry(given, "retainsState"))) retained.insert(outputs.begin(), outputs.end());
    const BackPropStatePtr state = Forward(detail::unpack<std::vector<ValuePtr>>(detail::entry(given, "values")),
                                           results, DeviceDescriptor::CPUDevice(), retained);
    std::vector<detail::Datum> values;
    for (const Variable& output : outputs) {
      if (!results[output]) throw std::runtime_error(detail::narrow(OpName()) + " did not give every output");
      values.push_back(results[output]->DeepClone()->For(output));
    }
    const FunctionPtr self = shared_from_this();
    const auto backward = [self, state](const std::string& /*method*/, const cntk_datum& arguments) {
      return self->ServeBackward(state, arguments);
    };
    return detail::Datum::Dictionary({{"values", values}, {"state", detail::Callback::Of(backward)}});
  }

  detail::Datum ServeBackward(const BackPropStatePtr& state, const cntk_datum& given) {
    const Variables inputs = Inputs();
    const Variables outputs = Outputs();
    const auto wanted = detail::unpack<std::vector<bool>>(detail::entry(given, "wanted"));
    Values roots;
    Values gradients;
    for (size_t i = 0; i < outputs.size(); ++i)
      roots[outputs[i]] = Value::Unpack(detail::entry(given, "gradients").items[i]);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (wanted[i]) gradients[inputs[i]] = nullptr;
    }
    Backward(state, roots, gradients);
    std::vector<detail::Datum> values(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!wanted[i] || !gradients[inputs[i]]) continue;
      values[i] = gradients[inputs[i]]->DeepClone()->For(inputs[i]);
      gradients[inputs[i]] = nullptr;  // An input that is read twice has one gradient.
    }
    return values;
  }

  detail::Handle handle_;  // null if a user has defined it
  detail::Handle weak_;
  Variables inputs_;
  mutable Dictionary attributes_;
  std::wstring name_;
  mutable detail::Fields fields_;
};

class Function::BuiltIn final : public Function {
 public:
  BuiltIn() : Function(Variables()) {}

 private:
  BackPropStatePtr Forward(const std::vector<ValuePtr>& /*inputs*/, Values& /*outputs*/, Where /*device*/,
                           const std::unordered_set<Variable>& /*retained*/) override {
    throw std::logic_error("the library computes its own functions");
  }
  void InferOutputs(Variables& /*outputs*/) override {}
};

inline FunctionPtr Function::Unpack(const cntk_datum& datum) {
  FunctionPtr made = std::make_shared<BuiltIn>();
  made->handle_ = detail::unpack<detail::Handle>(datum);
  return made;
}

inline Variable::Variable(const FunctionPtr& function) {
  if (!function) throw std::invalid_argument("a null function has no output");
  *this = function->Output();
}

inline Variable::operator FunctionPtr() const { return Get<FunctionPtr>("Variable.ToFunction"); }

inline FunctionPtr Variable::Owner() const { return Get<FunctionPtr>("Variable.Owner"); }

}  // namespace CNTK
// NOLINTEND(modernize-*,readability-*,google-explicit-constructor)
