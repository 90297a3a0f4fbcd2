// Variables, and their initialisers.
#include <algorithm>
#include <cstring>

#include "exec/variable.h"
#include "library.h"

namespace cntk::library {
namespace {

using functions::DynamicAxes;
using functions::Variable;
using Kind = Variable::Kind;

constexpr int64_t kInferRank = std::numeric_limits<int32_t>::max();
constexpr const char* kUnknownAxes = "UnknownAxes";
constexpr auto kTypes = std::to_array<std::pair<DType, int64_t>>(
    {{DType::f32, 1}, {DType::f64, 2}, {DType::u8, 3}, {DType::f16, 4}, {DType::i8, 5}, {DType::i16, 6}});

std::optional<DType> dtype_of(const Datum& code) {
  if (code.whole_or(0) == 0) return std::nullopt;
  const auto* found = std::ranges::find(kTypes, code.whole(), [](const auto& type) { return type.second; });
  if (found == kTypes.end() || !is_real(found->first)) refuse("a variable must be of Float, Double or Float16");
  return found->first;
}

std::optional<DynamicAxes> axes_of(const Datum& axes) {
  if (!axes.is_given()) return std::nullopt;
  DynamicAxes found{.batch = !axes.items.empty()};
  for (const Datum& axis : axes.items) {
    if (axis.string == kUnknownAxes) return std::nullopt;
    if (axis.whole() == CNTK_AXIS_BATCH) continue;
    if (axis.whole() != CNTK_AXIS_SEQUENCE || !found.sequence.empty())
      fail("a variable's dynamic axes are at most a sequence axis and the batch axis");
    found.sequence = axis.string;
  }
  return found;
}

Datum dynamic_axes(const Variable& variable) {
  if (!variable.type.axes) return std::vector{Datum::of_axis(CNTK_AXIS_SEQUENCE, kUnknownAxes)};
  std::vector<Datum> all;
  if (!variable.type.axes->sequence.empty())
    all.push_back(Datum::of_axis(CNTK_AXIS_SEQUENCE, variable.type.axes->sequence));
  if (variable.type.axes->count() > 0) all.push_back(Datum::of_axis(CNTK_AXIS_BATCH, "defaultBatchAxis"));
  return all;
}

functions::VariableType type_of(const Datum& a) {
  return {a["shape"].shape(), dtype_of(a["dataType"]), axes_of(a["dynamicAxes"]), a["isSparse"].flag(),
          a["needsGradient"].flag()};
}

Datum input(const Datum& a) {
  functions::VariableType type = type_of(a);
  if (!type.axes) type.axes = {true, std::string(functions::kDefaultSequenceAxis)};
  return make_input(type, a["name"].text_or(""));
}

Datum output(const Datum& a) {
  functions::VariableType type = type_of(a);
  type.needs_gradient = a["needsGradient"].whole_or(1) != 0;
  return std::make_shared<Variable>(Kind::output, type, a["name"].text_or(""));
}

Initializer initializer_of(const Datum& given) {
  const auto rank = [&](const char* key, int64_t usual) {
    return given[key].whole_or(kInferRank) == kInferRank ? usual : given[key].whole();
  };
  if (!given["initializerType"].is_given()) fail("this dictionary is not an initializer");
  Initializer made{given["initializerType"].text(), given["scale"].number_or(given["value"].number_or(1)),
                   rank("filterRank", 0), rank("outputRank", 1)};
  if (given["seed"].whole_or(-1) >= 0) made.seed = given["seed"].whole();
  return made;
}

Entry initializer(const std::string& kind) {
  return [kind](Datum a) {
    if (!(a["scale"].number_or(1) > 0))
      fail("the scale of an initializer must be positive, not {}", a["scale"].number());
    a.set("initializerType", kind);
    return a;
  };
}

Datum initializer_with_rank(const Datum& a) {
  Datum made = a["initializer"];
  for (const char* key : {"outputRank", "filterRank"}) {
    if (made[key].whole_or(kInferRank) == kInferRank) made.set(key, a[key]);
  }
  return made;
}

const Tensor& dense_values(const Datum& array) {
  if (array.batch().is_sparse()) refuse("the value of a parameter or a constant must be dense");
  return array.batch().values;
}

/// A parameter or a constant.
Datum leaf(const Datum& a) {
  const Kind kind = a["isParameter"].flag() ? Kind::parameter : Kind::constant;
  const std::string name = a["name"].text_or("");
  if (a["value"].is_given()) return make_leaf(kind, dense_values(a["value"]), name);
  const std::optional<Ints> shape = a["shape"].shape();
  if (!shape) fail("a parameter or a constant needs a shape");
  return make_leaf(kind, *shape, dtype_of(a["dataType"]), initializer_of(a["initializer"]), name);
}

Datum random_array(const Datum& a) {
  const Tensor unit =
      make_leaf(Kind::constant, a["shape"].shape().value_or(Ints{}), DType::f64, initializer_of(a))->value();
  const Tensor values(DType::f64, unit.extents());
  std::transform(unit.data<double>(), unit.data<double>() + unit.size(), values.data<double>(),
                 [centre = a["centre"].number()](double x) { return x + centre; });
  return Datum::of_batch(Batch::dense(values.converted(dtype_of(a["dataType"]).value_or(DType::f32))));
}

void set_value(const Datum& a) {
  const VariablePtr variable = a["self"].variable();
  Tensor value = dense_values(a["value"]);
  const Ints shape = variable->type.shape.value_or(value.extents());
  const auto is_fixed = [](int64_t size) { return size > 0; };
  if (std::ranges::all_of(shape, is_fixed) && element_count(shape) == value.size() &&
      shape.size() != value.extents().size())
    value = value.reshaped(shape);
  unlocked([&] { variable->set_value(value); });
}

/// A value at an address that lasts as long as its variable, as programs count on.
struct Buffer {
  void synchronize(Variable& variable) {
    if (is_written && std::memcmp(elements.data(), seen.data(), seen.bytes()) != 0)
      variable.set_value(Tensor::copy_of(elements.data(), elements.dtype(), elements.extents(), elements.dtype()));
    const uint64_t latest = variable.storage()->version();
    if (std::exchange(version, latest) == latest) return;
    seen = variable.value();
    if (elements.bytes() != seen.bytes()) elements = Tensor(seen.dtype(), seen.extents());
    std::memcpy(elements.data(), seen.data(), seen.bytes());
  }

  Tensor elements;
  Tensor seen;  // the variable's value when they were copied
  std::optional<uint64_t> version;
  bool is_written = false;
};

std::map<std::weak_ptr<Variable>, Buffer, std::owner_less<>> buffers;

Datum buffer_address(const Datum& a) {
  const VariablePtr variable = a["self"].variable();
  Buffer& buffer = buffers[variable];
  buffer.synchronize(*variable);
  buffer.is_written |= a["isWritten"].flag();
  return static_cast<int64_t>(reinterpret_cast<intptr_t>(buffer.elements.data()));
}

Datum value(const Datum& a) {
  Tensor values;
  unlocked([&] { values = a["self"].variable()->value(); });
  return Datum::of_batch(Batch::dense(values));
}

Datum as_function(const Datum& a) {
  const VariablePtr variable = a["self"].variable();
  const bool is_whole = variable->owner != nullptr && variable->owner->results.size() == 1;
  return view_of(is_whole ? variable->owner->shared_from_this() : functions::make_function("Combine", {variable}));
}

Entry property(const std::function<Datum(const Variable&)>& get) {
  return [get](const Datum& a) { return get(*a["self"].variable()); };
}

}  // namespace

int64_t type_code(std::optional<DType> dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, [](const auto& type) { return std::optional(type.first); });
  return found == kTypes.end() ? 0 : found->second;
}

void synchronize_buffers() {
  std::erase_if(buffers, [](const auto& entry) { return entry.first.expired(); });
  for (auto& [variable, buffer] : buffers) {
    if (const VariablePtr alive = variable.lock(); alive && buffer.is_written) buffer.synchronize(*alive);
  }
}

Table variable_entries() {
  // Halves are taken and given as float.
  const auto data_type = [](const Variable& x) {
    return type_code(x.type.dtype ? std::optional(computed_as(*x.type.dtype)) : std::nullopt);
  };
  return {
      {"InputVariable", input},
      {"OutputVariable", output},
      {"PlaceholderVariable", [](const Datum& a) { return make_placeholder(type_of(a), a["name"].text_or("")); }},
      {"Variable.CreateLeaf", leaf},
      {"Variable.Name", property([](const Variable& x) { return x.name; })},
      {"Variable.Uid", property([](const Variable& x) { return x.uid; })},
      {"Variable.Kind", property([](const Variable& x) { return static_cast<int>(x.kind); })},
      {"Variable.Shape", property([](const Variable& x) { return Datum::of_shape(x.type.shape); })},
      {"Variable.DataType", property(data_type)},
      {"Variable.DynamicAxes", property(dynamic_axes)},
      {"Variable.IsSparse", property([](const Variable& x) { return x.type.sparse; })},
      {"Variable.NeedsGradient", property([](const Variable& x) { return x.type.needs_gradient; })},
      {"Variable.TimeStamp", property([](const Variable& x) { return static_cast<int64_t>(x.storage()->version()); })},
      {"Variable.Owner", property([](const Variable& x) {
         return x.owner == nullptr ? Datum() : view_of(x.owner->shared_from_this(), false);
       })},
      {"Variable.ToFunction", as_function},
      {"Variable.Value", value},
      {"Variable.SetValue", without_result(set_value)},
      {"Variable.Buffer", buffer_address},
      {"NDArrayView.Random", random_array},
      {"ConstantInitializer", initializer("fixedValue")},
      {"UniformInitializer", initializer("uniform1")},
      {"NormalInitializer", initializer("normal")},
      {"TruncatedNormalInitializer", initializer("TruncNormal")},
      {"XavierInitializer", initializer("xavier")},
      {"GlorotUniformInitializer", initializer("glorotUniform")},
      {"GlorotNormalInitializer", initializer("glorotNormal")},
      {"HeUniformInitializer", initializer("heUniform")},
      {"HeNormalInitializer", initializer("heNormal")},
      {"BilinearInitializer", initializer("bilinear")},
      {"RandomInitializerWithRank", initializer_with_rank}};
}

}  // namespace cntk::library
