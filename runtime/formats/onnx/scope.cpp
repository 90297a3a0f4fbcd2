#include "formats/onnx/scope.h"

#include <algorithm>

#include "base/budget.h"
#include "base/text.h"
#include "formats/modest_integers.h"
#include "formats/onnx/labels.h"
#include "formats/onnx/needed_nodes.h"
#include "formats/onnx/reader.h"
#include "formats/onnx/tensor_lists.h"
#include "formats/onnx/tensors.h"
#include "graph/open_size.h"

namespace cntk::onnx {
namespace {

constexpr int kDeepest = 64;

const FunctionData* function_for(const Model& file, const NodeData& node) {
  const auto found = std::ranges::find_if(file.functions(), [&](const FunctionData& function) {
    return function.name() == node.operation() && function.domain() == node.domain() &&
           function.overload() == node.overload();
  });
  return found == file.functions().end() ? nullptr : &*found;
}

enum AttributeKind : uint8_t {
  kUnknown = 0,
  kReal = 1,
  kInteger = 2,
  kOneText = 3,
  kTensor = 4,
  kReals = 6,
  kSparse = 11
};

/// Some writers set every field, and the earliest name no kind.
AttributeKind kind_of(const AttributeData& given) {
  if (given.kind() != 0) return static_cast<AttributeKind>(given.kind());
  for (const auto& [is_set, kind] : {std::pair(given.has_tensor(), kTensor),
                                     {given.has_sparse(), kSparse},
                                     {given.reals_size() > 0, kReals},
                                     {given.has_text(), kOneText},
                                     {given.has_integer(), kInteger},
                                     {given.has_real(), kReal}}) {
    if (is_set) return kind;
  }
  return kUnknown;
}

int32_t if_narrow(int32_t element_type) { return narrow_type(element_type) != nullptr ? element_type : 0; }

/// As the table of imports has it.
std::string qualified_name(const NodeData& node) {
  return is_standard(node.domain()) ? node.operation() : format("{}.{}", node.domain(), node.operation());
}

bool is_product(std::string_view operation) {
  constexpr std::string_view kProducts =
      " Attention Conv ConvTranspose Einsum FusedConv FusedGemm FusedMatMul GRU Gemm GemmFastGelu GroupQueryAttention "
      "LSTM MatMul MatMulBnb4 MatMulNBits MultiHeadAttention NhwcConv RNN ";
  return kProducts.find(format(" {} ", operation)) != std::string::npos;
}

}  // namespace

DType Reading::working_type(int32_t element_type) {
  const DType stored = dtype_of(element_type);
  if (stored == DType::f64 && precision == DType::f32) precision = stored;
  return stored == DType::f64 && narrows_doubles ? DType::f32 : computed_as(stored);
}

void Reading::note_product(const ImportContext& context) {
  const int32_t type = context.element_type(0);
  has_single_layer |= type == element_type_of(DType::f32) && context.given(1) && context[1].is(op::constant);
  if (is_half_type(type)) precision = dtype_of(type);
  if (has_single_layer) precision = computed_as(precision);
}

Scope::Scope(Reading& reading) : reading_(reading), opset_(std::max<int64_t>(opset_of(reading.file, ""), 1)) {}

Scope::Scope(Scope& parent, Captures* captures)
    : reading_(parent.reading_),
      parent_(&parent),
      captures_(captures),
      is_inlined_(parent.is_inlined_ && captures == nullptr),
      depth_(parent.depth_ + 1),
      opset_(parent.opset_),
      prefix_(parent.prefix_),
      settings_(parent.settings_) {
  if (depth_ > kDeepest) fail("functions and bodies are nested more than {} deep", kDeepest);
}

std::string Scope::label_of(const NodeData& node) const {
  return prefix_ + (node.name().empty() && node.outputs_size() > 0 ? node.outputs(0) : node.name());
}

void Scope::keep(const Value& measuring) {
  if (parent_ != nullptr && captures_ == nullptr) return parent_->keep(measuring);
  measuring_.push_back(measuring);
}

void Scope::keep_guards(const NodeData& node) {
  for (const Value& guard : reading_.assumptions.take_guards()) {
    label_new_nodes({guard}, label_of(node));
    keep(guard);
  }
}

Value Scope::call_counter() {
  if (parent_ == nullptr) {
    if (!reading_.call_counter) reading_.call_counter = input({DType::i64, {}});
    return reading_.call_counter;
  }
  constexpr double kStepsApart = 1000000007;
  const Value outer = captured(parent_->call_counter());
  return step_ ? outer * kStepsApart + step_ : outer;
}

Value Scope::captured(const Value& outer) {
  if (captures_ == nullptr || !outer) return outer;
  if (is_list(outer)) return map_items(outer, [&](const Value& part) { return captured(part); });
  if (const std::optional<Value> known = reading_.known.rebuilt(outer)) return *known;
  const size_t position = std::ranges::find(captures_->outer, outer) - captures_->outer.begin();
  if (position == captures_->outer.size()) {
    captures_->outer.push_back(outer);
    captures_->inner.push_back(input(outer.type()));
  }
  return captures_->inner[position];
}

const Operand* Scope::find(const std::string& name) {
  if (const auto found = values_.find(name); found != values_.end()) return &found->second;
  if (const auto found = initializers_.find(name); found != initializers_.end())
    return &(values_[name] = found->second());
  const Operand* outer = parent_ == nullptr || is_function_ ? nullptr : parent_->find(name);
  if (outer == nullptr) return nullptr;
  Operand inner = *outer;
  inner.value = captured(outer->value);
  return &(values_[name] = inner);
}

Operand Scope::operand_called(const std::string& name) {
  if (name.empty()) return {};
  if (const Operand* found = find(name)) return *found;
  std::vector<std::string> names;
  for (const NodeData& node : (graph_ != nullptr ? *graph_ : GraphData::default_instance()).nodes())
    names.insert(names.end(), node.outputs().begin(), node.outputs().end());
  if (std::ranges::count(names, name) != 0) fail("the value {} is computed from itself", quote(name));
  fail("there is no value {}; the nearest names are {}", quote(name), nearest_names(name, names));
}

std::vector<Operand> Scope::read(const GraphData& graph, const std::vector<std::string>& outputs) {
  const std::shared_ptr<void> current = reading_.assumptions.make_current();
  graph_ = &graph;
  const auto add = [&](const auto& tensor, const TensorData& values) {
    initializers_[values.name()] = [this, &tensor, type = values.element_type()] {
      return Operand{constant(read_tensor(tensor, reading_.side_files).converted(reading_.working_type(type))),
                     if_narrow(type)};
    };
  };
  for (const TensorData& tensor : graph.initializers()) {
    add(tensor, tensor);
    if (tensor.element_type() == kTextType)
      initializers_[tensor.name()] = [&tensor] { return Operand{.value = label_positions(tensor), .is_label = true}; };
  }
  for (const SparseData& tensor : graph.sparse_initializers()) add(tensor, tensor.values());
  return read_nodes(NeededNodes(graph.nodes(), outputs).nodes, outputs);
}

std::vector<Operand> Scope::read_nodes(const std::vector<const NodeData*>& nodes,
                                       const std::vector<std::string>& outputs) {
  for (const NodeData* node : nodes) read_node(*node);
  std::vector<Operand> results;
  for (const std::string& name : outputs) {
    results.push_back(operand_called(name));
    if (!results.back().value) fail("the output {} has no value", quote(name));
  }
  return results;
}

Body Scope::read_body(const NodeData& node, std::string_view name, const Values& arguments, Captures* captures,
                      const Value& step) {
  const auto attribute = std::ranges::find(node.attributes(), name, &AttributeData::name);
  if (attribute == node.attributes().end() || resolved(*attribute) == nullptr)
    fail("the attribute {} is missing", quote(name));
  const GraphData& graph = resolved(*attribute)->graph();
  if (graph.inputs_size() < std::ssize(arguments))
    fail("{} takes {} inputs, not {}", quote(name), graph.inputs_size(), arguments.size());
  // What a body takes for granted holds only if it runs.
  const std::shared_ptr<void> knowledge = captures != nullptr ? reading_.known.enter_body() : nullptr;
  const std::shared_ptr<void> answers(nullptr, [&, before = reading_.assumptions.answers](void*) mutable {
    if (captures != nullptr) reading_.assumptions.answers = std::move(before);
  });
  keep_guards(node);
  Scope scope(*this, captures);
  scope.step_ = step;
  for (int i = 0; i < std::ssize(arguments); ++i)
    scope.define(graph.inputs(i).name(), {arguments[i], if_narrow(graph.inputs(i).type().tensor().element_type())});
  std::vector<std::string> outputs;
  for (const Declaration& output : graph.outputs()) outputs.emplace_back(output.name());
  Body body;
  for (const Operand& result : scope.read(graph, outputs)) {
    if (result.is_label) refuse("strings are not supported");
    body.results.push_back(result.value);
  }
  body.measuring = scope.measuring_;
  return body;
}

std::vector<Operand> Scope::call(const FunctionData& function, const NodeData& node,
                                 const std::vector<Operand>& operands) {
  if (std::ssize(operands) > function.inputs_size())
    fail("the function takes {} inputs, not {}", function.inputs_size(), operands.size());
  Scope scope(*this, nullptr);
  scope.is_function_ = true;
  scope.prefix_ = label_of(node) + "/";
  for (const Model::Opset& opset : function.opsets()) {
    if (is_standard(opset.domain())) scope.opset_ = opset.version();
  }
  scope.settings_.clear();
  for (const AttributeData& attribute : function.defaults()) scope.settings_[attribute.name()] = &attribute;
  for (const AttributeData& attribute : node.attributes()) {
    if (resolved(attribute) != nullptr) scope.settings_[attribute.name()] = resolved(attribute);
  }
  for (int i = 0; i < function.inputs_size(); ++i)
    scope.define(function.inputs(i), i < std::ssize(operands) ? operands[i] : Operand{});
  const std::vector<std::string> outputs(
      function.outputs().begin(), function.outputs().begin() + std::min(function.outputs_size(), node.outputs_size()));
  return scope.read_nodes(NeededNodes(function.nodes(), outputs).nodes, outputs);
}

const AttributeData* Scope::resolved(const AttributeData& attribute) const {
  if (attribute.reference().empty()) return &attribute;
  const auto found = settings_.find(attribute.reference());
  return found == settings_.end() ? nullptr : found->second;
}

/// Lists of reals become tensors, and lists of texts are joined by spaces. A tensor's type is under its name and
/// ".type", and the number of texts under its name and ".count".
Attributes Scope::attributes_of(const NodeData& node) {
  Attributes attributes;
  for (const AttributeData& written : node.attributes()) {
    if (resolved(written) == nullptr) continue;
    const AttributeData& given = *resolved(written);
    Attribute value = Ints(given.integers().begin(), given.integers().end());
    const AttributeKind kind = kind_of(given);
    if (kind == kReal) value = given.real();
    if (kind == kInteger) value = given.integer();
    if (kind == kOneText) value = given.text();
    if (kind == kReals) value = Tensor::copy_of(given.reals().data(), DType::f32, {given.reals_size()}, DType::f32);
    if (given.texts_size() > 0) {
      value = join({given.texts().begin(), given.texts().end()}, " ");
      attributes.set(written.name() + ".count", given.texts_size());
    }
    if (kind == kTensor || kind == kSparse) {
      const int32_t type = (kind == kTensor ? given.tensor() : given.sparse().values()).element_type();
      const SideFiles& side_files = reading_.side_files;
      value = (kind == kTensor ? read_tensor(given.tensor(), side_files) : read_tensor(given.sparse(), side_files))
                  .converted(reading_.working_type(type));
      attributes.set(written.name() + ".type", type);
    }
    attributes.set(written.name(), std::move(value));
  }
  return attributes;
}

bool Scope::vet(const NodeData& node, const Refusals::Kind& kind) {
  const Import* import = find_import(kind.operation);
  const size_t before = reading_.refusals.count();
  if (import == nullptr) {
    reading_.refusals.add(label_of(node), kind, "the operation is not supported");
    return false;
  }
  const std::string known = format(" {} consumed_inputs ", import->attributes);
  for (const AttributeData& attribute : node.attributes()) {
    if (known.find(format(" {} ", attribute.name())) == std::string::npos && !attribute.name().starts_with("__"))
      reading_.refusals.add(label_of(node), kind, format("the attribute {} is not supported", quote(attribute.name())));
  }
  return reading_.refusals.count() == before;
}

std::vector<Operand> Scope::import(const NodeData& node, const std::vector<Operand>& operands) {
  const Import& entry = *find_import(qualified_name(node));
  if (std::ranges::any_of(operands, is_list, &Operand::value) && !takes_lists(node.operation()))
    fail("an operand is a sequence, but should be a tensor");
  const bool moves_labels = passes_labels_on(node) && !operands.empty() && operands[0].is_label;
  if (std::ranges::count(operands, true, &Operand::is_label) > (moves_labels ? 1 : 0))
    refuse("strings are not supported");
  const ImportContext context(*this, node, operands, attributes_of(node));
  if (node.operation() != "Constant" && node.operation() != "Slice")
    expect_modest_integers(context.attributes, {"cats_int64s", "classlabels_int64s", "classlabels_ints",
                                                "default_int64", "keys_int64s", "values_int64s"});
  if (is_product(node.operation())) reading_.note_product(context);

  const Values intercepted = reading_.intercept && is_inlined_ ? reading_.intercept(context) : Values{};
  std::vector<Operand> results;
  for (const Value& value : intercepted.empty() ? entry.import(context) : intercepted) {
    Operand& result = results.emplace_back(is_list(value) ? value : reading_.known.rebuilt(value).value_or(value));
    result.is_label = results.size() == 1 && (moves_labels || context.result_element_type == kTextType);
    reading_.known.learn(value.shape());
    label_new_nodes({result.value}, label_of(node));
    const auto alike = std::ranges::find_if(
        operands, [&](const Operand& operand) { return operand.value && operand.value.dtype() == value.dtype(); });
    if (results.size() == 1 && context.result_element_type != 0) {
      result.narrow_type = if_narrow(context.result_element_type);
      result.is_unrounded = context.result_is_unrounded;
    } else if (alike != operands.end()) {
      result.narrow_type = alike->narrow_type;
    }
  }
  return results;
}

/// After a refusal, reading goes on with a guess at the node's results, to find the other nodes that are refused.
void Scope::read_node(const NodeData& node) {
  Budget::spend(Resource::nodes, 1);  // Nested functions can repeat a node that makes none, such as Identity.
  const Refusals::Kind kind{qualified_name(node),
                            is_standard(node.domain()) ? opset_ : opset_of(reading_.file, node.domain())};
  const size_t refused_before = reading_.refusals.count();
  std::vector<Operand> operands;
  std::vector<Operand> results;
  try {
    const FunctionData* function = function_for(reading_.file, node);
    const bool is_sound = function != nullptr || vet(node, kind);
    reading_.lacks_an_operator |= !is_sound;
    for (const std::string& name : node.inputs()) operands.push_back(operand_called(name));
    if (is_sound) results = function != nullptr ? call(*function, node, operands) : import(node, operands);
    keep_guards(node);
  } catch (Error& error) {
    keep_guards(node);
    if (const auto* open = dynamic_cast<const OpenSize*>(&error)) reading_.assumptions.want(open->size);
    const bool is_unsupported = error.kind() == Error::Kind::unsupported;
    if (!is_unsupported && reading_.refusals.count() == 0) {
      error.add_context(format("node {} ({})", quote(label_of(node)), kind.to_string()));
      throw;
    }
    const bool follows_a_guess =
        std::ranges::any_of(operands, &Operand::is_guess) || reading_.refusals.count() > refused_before;
    if (is_unsupported && (!follows_a_guess || std::string_view(error.what()).starts_with("the attribute")))
      reading_.refusals.add(label_of(node), kind, error.what());
  }
  const bool is_guess = results.empty() || reading_.refusals.count() > refused_before ||
                        std::ranges::any_of(operands, &Operand::is_guess);
  const Value guess = !operands.empty() && operands[0].value ? operands[0].value : scalar(DType::f32, 0);
  for (int i = 0; i < node.outputs_size(); ++i) {
    if (node.outputs(i).empty()) continue;
    if (i < std::ssize(results)) {
      results[i].is_guess = is_guess;
      define(node.outputs(i), results[i]);
      continue;
    }
    if (!results.empty()) reading_.refusals.add(label_of(node), kind, format("output {} is not supported", i + 1));
    define(node.outputs(i), {.value = guess, .is_guess = true});
  }
}

}  // namespace cntk::onnx
