#include "formats/onnx/known_values.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/budget.h"
#include "base/error.h"
#include "formats/onnx/idioms.h"
#include "ops/evaluate.h"
#include "ops/measuring.h"
#include "ops/quantized.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

using Ratio = KnownValues::Ratio;
using Elements = KnownValues::Elements;

bool is_small(const Type& type) {
  constexpr int64_t kMostElements = 128;
  const auto is_short = [](const Dim& dim) { return dim.is_constant() && dim.constant() <= kMostElements; };
  return std::ranges::all_of(type.shape, is_short) && product(type.shape).constant() <= kMostElements;
}

/// Narrower types wrap round or saturate, which sizes don't.
bool holds_sizes(DType type) { return size_of(type) >= sizeof(int32_t) || type == DType::boolean; }

std::optional<Ratio> exact_ratio(double number) {
  constexpr int64_t kFinest = 1 << 10;
  constexpr double kLargest = 1 << 30;
  for (int64_t per = 1; per <= kFinest && std::abs(number) < kLargest; per *= 2) {
    const double count = number * static_cast<double>(per);
    if (count == std::floor(count)) return Ratio{static_cast<int64_t>(count), per};
  }
  return std::nullopt;
}

Elements elements_of(const Tensor& tensor) {
  Elements elements;
  if (is_real(tensor.dtype())) {
    std::ranges::transform(tensor.to_doubles(), std::back_inserter(elements), exact_ratio);
  } else {
    for (const int64_t number : tensor.to_ints()) elements.emplace_back(Ratio{number});
  }
  return elements;
}

}  // namespace

std::shared_ptr<void> KnownValues::enter_body() {
  return {nullptr, [this, learnt = learnt_, least = least_, count = derived_.size()](void*) mutable {
            learnt_ = std::move(learnt);
            least_ = std::move(least);
            for (; derived_.size() > count; derived_.pop_back()) known_.erase(derived_.back());
          }};
}

void KnownValues::learn(const Shape& shape) {
  constexpr int64_t kFurthest = 1 << 10;
  for (const Dim& size : shape) {
    if (size.is_constant() || size.is_symbol() || !learnt_.insert(size.to_string()).second) continue;
    std::vector<std::string> symbols;
    size.collect_symbols(symbols);
    const auto divides = [](const DimStep& a, const DimStep& b) {
      return b.kind == DimStep::Kind::floor_div && a.kind != DimStep::Kind::number;
    };
    const std::vector<DimStep> steps = size.steps();
    if (symbols.size() != 1 || std::ranges::adjacent_find(steps, divides) != steps.end()) continue;
    Sizes trial;
    for (int64_t value = 0; value < kFurthest; ++value) {
      trial.set(symbols[0], value);
      if (size.evaluate(trial) >= 0) break;
      least_[symbols[0]] = std::max(least_[symbols[0]], value + 1);
    }
  }
}

bool KnownValues::is_natural(const Dim& number) const {
  if (number.is_constant()) return number.constant() >= 0;
  if (number.never_negative() || learnt_.contains(number.to_string())) return true;
  Dim shifted = number;
  for (const auto& [symbol, least] : least_) shifted = shifted.substitute(symbol, Dim::symbol(symbol) + least);
  return shifted != number && shifted.never_negative();
}

Dim KnownValues::smaller(const Dim& a, const Dim& b) const {
  return is_natural(b - a) ? a : is_natural(a - b) ? b : min(a, b);
}

Dim KnownValues::larger(const Dim& a, const Dim& b) const {
  return is_natural(a - b) ? a : is_natural(b - a) ? b : max(a, b);
}

Dim KnownValues::is_less(const Dim& a, const Dim& b) const {
  if (is_natural(a - b)) return 0;
  return is_natural(b - a - 1) ? 1 : min(larger(b - a, 0), 1);
}

const Tensor* KnownValues::constant(const Value& value) {
  if (value.is(op::constant)) return constant_of(value);
  if (!is_small(value.type())) return nullptr;
  const std::optional<Tensor>& tensor = knowledge_of(value).constant;
  return tensor ? &*tensor : nullptr;
}

Elements KnownValues::elements(const Value& value) {
  if (const Tensor* tensor = constant(value)) return elements_of(*tensor);
  if (is_small(value.type())) return knowledge_of(value).elements;
  const int64_t count = product(value.shape()).constant();
  Budget::spend(Resource::nodes, count);  // Each unknown number will be measured by a node.
  return Elements(count);
}

std::optional<Dim> KnownValues::integer(const Value& value, size_t position) {
  if (!is_static(value.shape())) return std::nullopt;
  const Elements all = elements(value);
  if (position >= all.size()) fail("expected {} numbers or more, found {}", position + 1, all.size());
  const std::optional<Ratio>& found = all[position];
  return found && found->per == 1 ? std::optional(found->count) : std::nullopt;
}

std::optional<Value> KnownValues::rebuilt(const Value& value) {
  if (value.is(op::constant)) return value;
  if (!is_small(value.type())) return std::nullopt;
  if (const Tensor* tensor = constant(value)) return cntk::constant(*tensor);
  Values items;
  const Knowledge& knowledge = knowledge_of(value);
  for (const std::optional<Ratio>& ratio : knowledge.elements) {
    if (!ratio) return std::nullopt;
    const Value count = size_like(value, ratio->count);
    items.push_back(ratio->per == 1 ? count : count / static_cast<double>(ratio->per));
  }
  Value made = reshape(stack(items, 0), value.shape());
  known_.try_emplace(made, knowledge);
  return made;
}

const KnownValues::Knowledge& KnownValues::knowledge_of(const Value& value) {
  if (known_.contains(value)) return known_.at(value);
  // Only one node with very many operands makes a chain this long of which nothing is known yet.
  constexpr int kDeepest = 200;
  if (depth_ == kDeepest) return known_[value] = {.elements = Elements(product(value.shape()).constant())};
  const std::shared_ptr<void> ascend(nullptr, [this, depth = depth_++](void*) { depth_ = depth; });
  if (fold(value.node)) return known_.at(value);
  derived_.push_back(value);
  Knowledge found{.elements = holds_sizes(value.dtype()) ? derive(value) : Elements{}};
  found.elements.resize(product(value.shape()).constant());
  Ints counts;
  std::vector<double> numbers;
  for (const std::optional<Ratio>& ratio : found.elements) {
    if (!ratio || !ratio->count.is_constant()) return known_[value] = found;
    counts.push_back(ratio->count.constant());
    numbers.push_back(static_cast<double>(counts.back()) / static_cast<double>(ratio->per));
  }
  const Extents extents = evaluate(value.shape(), {});
  found.constant = is_real(value.dtype()) ? Tensor::copy_of(numbers.data(), DType::f64, extents, value.dtype())
                                          : Tensor::copy_of(counts.data(), DType::i64, extents, value.dtype());
  return known_[value] = found;
}

bool KnownValues::fold(const NodePtr& node) {
  std::vector<std::string> symbols;
  collect_symbols(*node, symbols);
  // The passes look for dequantised weights.
  if (!symbols.empty() || node->is(op::input) || node->is(op::dequantize) || node->attributes().has("measured") ||
      !std::ranges::all_of(node->types(), is_small))
    return false;
  Values operands;
  for (const Value& input : node->inputs()) {
    const Tensor* tensor = constant(input);
    if (tensor == nullptr) return false;
    operands.push_back(cntk::constant(*tensor));
  }
  const std::vector<Tensor> results =
      evaluate({{}, apply_all(node->operation(), operands, node->attributes())}, {}, {});
  for (const Value& value : outputs_of(node)) known_[value].constant = results[value.index];
  return true;
}

Elements KnownValues::derive(const Value& value) {
  const Node& node = *value.node;
  if (node.is(op::size_of)) return {Ratio{node.attributes().shape("size")[0]}};
  std::vector<std::string> symbols;
  collect_symbols(node, symbols);
  if (!symbols.empty() || !std::ranges::all_of(node.inputs(), is_small, &Value::type)) return {};
  if (node.is(op::reshape)) return elements(node.input(0));
  if (node.is(op::transpose) || node.is(op::slice) || node.is(op::concat)) return moved(value, node.inputs(), {});
  if (node.is(op::gather) && constant(node.input(1)) != nullptr)
    return moved(value, {node.input(0)}, {cntk::constant(*constant(node.input(1)))});
  if (node.is(op::reduce)) return reduced(value);
  if (is_copy(node)) return computed(value, Fn::cast);
  const std::optional<Fn> fn = function_of(node);
  return fn ? computed(value, *fn) : Elements{};
}

/// Runs the node on the numbers of its sources' elements, counted from 1, to see where each goes.
Elements KnownValues::moved(const Value& value, const Values& sources, const Values& settings) {
  Elements all(1);
  Values operands;
  for (const Value& source : sources) {
    const Tensor numbers(DType::i64, evaluate(source.shape(), {}));
    std::iota(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.size(), std::ssize(all));
    operands.push_back(cntk::constant(numbers));
    std::ranges::move(elements(source), std::back_inserter(all));
  }
  operands.insert(operands.end(), settings.begin(), settings.end());
  const Attributes attributes = value.is(op::gather) ? value.attributes().with("fill", 0.0) : value.attributes();
  const Tensor places = evaluate({{}, {apply(value.node->operation(), operands, attributes)}}, {}, {})[0];
  Elements result;
  for (const int64_t place : places.to_ints()) result.push_back(all[place]);
  return result;
}

Elements KnownValues::computed(const Value& value, Fn fn) {
  const Extents extents = evaluate(value.shape(), {});
  Elements result(element_count(extents));
  std::vector<Elements> operands;
  for (const Value& operand : value.node->inputs()) {
    const Value spread = expand(operand, value.shape());
    if (spread == operand) {
      operands.push_back(elements(operand));
    } else {
      operands.push_back(moved(expand(as_index(operand), value.shape()), {operand}, {}));
    }
  }
  for (size_t i = 0; i < result.size(); ++i) {
    if (const std::optional<Ratio>& chooser = operands[0][i];
        fn == Fn::select && chooser && chooser->count.is_constant()) {
      result[i] = operands[chooser->count != 0 ? 1 : 2][i];
      continue;
    }
    std::vector<Ratio> given;
    for (const Elements& operand : operands) {
      if (const std::optional<Ratio>& ratio = operand[i]) given.push_back(*ratio);
    }
    if (given.size() == operands.size()) result[i] = result_of(fn, value.dtype(), given);
  }
  return result;
}

Elements KnownValues::reduced(const Value& value) {
  const std::string& kind = value.attributes().text("kind");
  const std::optional<Fn> fn = kind == "sum" ? Fn::add : kind == "product" ? Fn::mul : find_function(kind);
  const Elements all = elements(value.operand(0));
  if (!fn || all.empty() || product(value.shape()) != 1) return {};
  std::optional<Ratio> total = all[0];
  for (const std::optional<Ratio>& next : std::span(all).subspan(1))
    total = total && next ? result_of(*fn, value.dtype(), {*total, *next}) : std::nullopt;
  return {total};
}

Ratio KnownValues::converted(const Ratio& x, DType type) const {
  if (type == DType::boolean) {
    const bool is_flag = is_natural(x.count) && is_natural(1 - x.count);
    return {is_flag ? x.count : is_less(0, x.count) + is_less(x.count, 0)};
  }
  if (is_real(type) || x.per == 1) return x;
  return {floor_div(larger(x.count, 0), x.per) - floor_div(larger(0 - x.count, 0), x.per)};
}

std::optional<Ratio> KnownValues::result_of(Fn fn, DType type, const std::vector<Ratio>& operands) const {
  constexpr int64_t kLargest = int64_t{1} << 40;
  const auto is_huge = [](const Ratio& x) {
    return x.per > INT16_MAX ||
           (x.count.is_constant() && (x.count.constant() > kLargest || x.count.constant() < -kLargest));
  };
  if (fn == Fn::cast) return converted(operands[0], type);
  if (std::ranges::any_of(operands, is_huge)) return std::nullopt;
  // The last two operands, over a common denominator.
  const Ratio& x = operands[operands.size() == 3 ? 1 : 0];
  const Ratio& y = operands.back();
  const int64_t per = std::lcm(x.per, y.per);
  const Dim a = x.count * (per / x.per);
  const Dim b = y.count * (per / y.per);
  switch (fn) {  // clang-format off
    case Fn::neg:           return Ratio{0 - a, per};
    case Fn::abs:           return Ratio{larger(a, 0 - a), per};
    case Fn::relu:          return Ratio{larger(a, 0), per};
    case Fn::floor:         return Ratio{floor_div(a, per)};
    case Fn::ceil:          return Ratio{floor_div(a + per - 1, per)};
    case Fn::add:           return Ratio{a + b, per};
    case Fn::sub:           return Ratio{a - b, per};
    case Fn::mul:           return Ratio{x.count * y.count, x.per * y.per};
    case Fn::min:           return Ratio{smaller(a, b), per};
    case Fn::max:           return Ratio{larger(a, b), per};
    case Fn::less:          return Ratio{is_less(a, b)};
    case Fn::greater:       return Ratio{is_less(b, a)};
    case Fn::less_equal:    return Ratio{1 - is_less(b, a)};
    case Fn::greater_equal: return Ratio{1 - is_less(a, b)};
    case Fn::not_equal:     return Ratio{is_less(a, b) + is_less(b, a)};
    case Fn::equal:         return Ratio{1 - is_less(a, b) - is_less(b, a)};
    case Fn::select:        return Ratio{b + converted(operands[0], DType::boolean).count * (a - b), per};
    case Fn::div:           break;
    default:                return std::nullopt;
  }  // clang-format on
  if (b == 0) return std::nullopt;
  if (b.is_constant()) return converted({b.constant() < 0 ? 0 - a : a, std::abs(b.constant())}, type);
  return !is_real(type) && is_natural(a) && is_natural(b) ? std::optional(Ratio{floor_div(a, b)}) : std::nullopt;
}

}  // namespace cntk::onnx
