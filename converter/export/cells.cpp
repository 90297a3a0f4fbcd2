#include "converter/export/cells.h"

#include <algorithm>
#include <array>

#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk::converter {
namespace {

using rules::folded;

/// A sum of values, each times a constant matrix, and a constant bias.
struct Affine {
  std::vector<std::pair<Value, Value>> terms;
  Value bias;

  /// Removes a term, and gives its matrix; zeros if there is none.
  Value take(const Value& source) {
    const auto found = std::ranges::find(terms, source, &std::pair<Value, Value>::first);
    if (found == terms.end()) return zeros(bias.dtype(), {source.dim(1).constant(), bias.dim(0).constant()});
    Value matrix = found->second;
    terms.erase(found);
    return matrix;
  }

  Affine mapped(const std::function<Value(const Value&)>& change) const {
    Affine result{terms, folded(change(bias))};
    for (auto& [source, matrix] : result.terms) matrix = folded(change(matrix));
    return result;
  }

  void add(const Affine& other) {
    bias = folded(bias + other.bias);
    for (const auto& [source, matrix] : other.terms) terms.emplace_back(source, folded(take(source) + matrix));
  }
};

bool is_inside(const Value& value) { return value.dim(0) == Dim::symbol(std::string(kRows)); }
bool is_matrix(const Value& value) { return value.rank() == 2 && value.dim(1).is_constant(); }
Value identity(const Value& like) { return folded(one_hot(iota(like.dim(1)), like.dim(1).constant(), like.dtype())); }

/// The diagonal of a square matrix that has nothing else.
Value diagonal_of(const Value& matrix) {
  const Value diagonal = folded(slice(flatten_from(matrix, 0), 0, 0, matrix.dim(0), matrix.dim(0).constant() + 1));
  return uniform_number(folded(call(Fn::equal, {matrix, diagonal * identity(matrix)}))) == 1 ? diagonal : Value{};
}

/// The operands of a commutative function, both ways round. None if the value is anything else.
std::vector<std::array<Value, 2>> operands_of(const Value& value, Fn fn) {
  if (function_of(*value.node) != fn) return {};
  return {{value.operand(0), value.operand(1)}, {value.operand(1), value.operand(0)}};
}

Value operand_of(const Value& value, Fn fn) {
  return value && function_of(*value.node) == fn ? value.operand(0) : Value{};
}

/// The other factor of a product with `known`.
Value factor_of(const Value& value, const Value& known) {
  for (const auto& [a, b] : operands_of(value, Fn::mul)) {
    if (a == known) return b;
  }
  return {};
}

class Recogniser {
 public:
  Recogniser(const Scan& scan, size_t hidden_state)
      : scan_(scan), h_(scan.states[hidden_state]), width_(h_.previous.dim(1).constant()) {}

  std::optional<OrdinaryCell> plain() {
    for (const auto& [fn, name] : {std::pair{Fn::tanh, "Tanh"}, {Fn::relu, "Relu"}, {Fn::sigmoid, "Sigmoid"}}) {
      if (const Value sum = operand_of(h_.next, fn)) return finish({"RNN", {{"activations", name}}}, {affine(sum)});
    }
    return std::nullopt;
  }

  std::optional<OrdinaryCell> lstm(const Scan::State& c) {
    cell_ = c.next;
    for (const auto& [output, squashed] : operands_of(h_.next, Fn::mul)) {
      for (const auto& [kept, added] : operands_of(c.next, Fn::add)) {
        for (const auto& [input, candidate] : operands_of(added, Fn::mul)) {
          const Values sums{operand_of(input, Fn::sigmoid), operand_of(output, Fn::sigmoid),
                            operand_of(factor_of(kept, c.previous), Fn::sigmoid), operand_of(candidate, Fn::tanh)};
          if (operand_of(squashed, Fn::tanh) == c.next && std::ranges::count(sums, Value{}) == 0)
            return lstm_of(sums, c);
        }
      }
    }
    return std::nullopt;
  }

  std::optional<OrdinaryCell> gru() {
    for (const auto& [first, second] : operands_of(h_.next, Fn::add)) {
      for (const auto& [update, kept] : operands_of(second, Fn::mul)) {
        // Either candidate + update * (h - candidate), or (1 - update) * candidate + update * h.
        const auto is_difference = [](const Value& value, const Value& subtracted) {
          return function_of(*value.node) == Fn::sub && value.operand(1) == subtracted;
        };
        Value candidate = is_difference(kept, first) && kept.operand(0) == h_.previous ? first : Value{};
        for (const auto& [rest, other] : operands_of(first, Fn::mul)) {
          if (kept == h_.previous && is_difference(rest, update) && uniform_number(rest.operand(0)) == 1)
            candidate = other;
        }
        if (operand_of(update, Fn::sigmoid) && operand_of(candidate, Fn::tanh))
          return gru_of(update.operand(0), candidate.operand(0));
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<OrdinaryCell> lstm_of(const Values& sums, const Scan::State& c) {
    std::vector<Affine> gates;
    Values peepholes;
    for (const Value& sum : sums) {
      gates.push_back(affine(sum));
      if (gates.back().bias.dim(0) != width_ || c.previous.dim(1) != width_) return std::nullopt;
      if (gates.size() < sums.size())
        peepholes.push_back(diagonal_of(gates.back().take(gates.size() == 2 ? c.next : c.previous)));
    }
    if (std::ranges::count(peepholes, Value{}) != 0) return std::nullopt;
    OrdinaryCell cell{
        .operation = "LSTM", .peepholes = folded(unsqueeze(concat(peepholes, 0), 0)), .initial = {c.initial}};
    if (uniform_number(folded(call(Fn::abs, {cell.peepholes}))) == 0) cell.peepholes = {};
    return finish(cell, gates);
  }

  std::optional<OrdinaryCell> gru_of(const Value& update, const Value& candidate) {
    Affine sum = affine(candidate);
    const auto gated = std::ranges::find_if(sum.terms, [](const auto& term) { return is_inside(term.first); });
    if (gated == sum.terms.end() || gated->first.dim(1) != width_ || sum.bias.dim(0) != width_) return std::nullopt;
    const Value product = gated->first;
    const Value matrix = sum.take(product);
    if (std::ranges::any_of(sum.terms, [](const auto& term) { return is_inside(term.first); })) return std::nullopt;
    for (const auto& [reset, memory] : operands_of(product, Fn::mul)) {
      if (!operand_of(reset, Fn::sigmoid)) continue;
      const bool resets_last = memory != h_.previous;
      if (resets_last && uniform_number(folded(call(Fn::equal, {matrix, identity(matrix)}))) != 1) continue;
      Affine recurrent =
          resets_last ? affine(memory) : Affine{{{h_.previous, matrix}}, zeros(matrix.dtype(), {width_})};
      if (recurrent.terms.size() != 1 || recurrent.terms[0].first != h_.previous || recurrent.bias.dim(0) != width_)
        continue;
      sum.terms.push_back(recurrent.terms[0]);
      return finish({"GRU", {{"linear_before_reset", resets_last}}}, {affine(update), affine(reset.operand(0)), sum},
                    recurrent.bias);
    }
    return std::nullopt;
  }

  /// `last_state_bias` is the recurrent bias of the last gate, which only a GRU keeps apart.
  std::optional<OrdinaryCell> finish(OrdinaryCell cell, std::vector<Affine> gates,
                                     const Value& last_state_bias = {}) const {
    Values state_weights;
    Values biases;
    for (Affine& gate : gates) {
      if (gate.bias.dim(0) != width_) return std::nullopt;
      state_weights.push_back(gate.take(h_.previous));
      biases.push_back(gate.bias);
      for (const auto& [source, matrix] : gate.terms) {
        if (is_inside(source)) return std::nullopt;
        if (std::ranges::count(cell.sources, source) == 0) cell.sources.push_back(source);
      }
    }
    if (cell.sources.empty()) return std::nullopt;
    Values input_weights;
    for (Affine& gate : gates) {
      Values parts;
      for (const Value& source : cell.sources) parts.push_back(gate.take(source));
      input_weights.push_back(concat(parts, 0));
      biases.push_back(&gate == &gates.back() && last_state_bias ? last_state_bias
                                                                 : zeros(gate.bias.dtype(), {width_}));
    }
    const auto stacked = [](const Values& matrices) {
      return folded(unsqueeze(transpose(concat(matrices, 1), {1, 0}), 0));
    };
    cell.input_weights = stacked(input_weights);
    cell.state_weights = stacked(state_weights);
    cell.biases = folded(unsqueeze(concat(biases, 0), 0));
    cell.initial.insert(cell.initial.begin(), h_.initial);
    cell.attributes.set("hidden_size", width_);
    cell.attributes.set("direction", scan_.reverse ? "reverse" : "forward");
    return cell;
  }

  Value outside_if_scanned(const Value& value) const {
    const auto feed = std::ranges::find(scan_.scanned, value, &Scan::Feed::inner);
    return feed == scan_.scanned.end() ? value : feed->outer;
  }

  /// Looks through sums, scalings, slices and one product, out of the loop too.
  Affine affine(const Value& given, int depth = 0) const {
    constexpr int kDeepest = 12;
    const Value value = outside_if_scanned(given);
    if (!is_matrix(value)) return {{}, zeros(value.dtype(), {0})};
    const Dim& width = value.dim(1);
    if (value.is(op::dense) && rules::is_plain_layer(value))
      return {{{outside_if_scanned(value.operand(0)), value.operand(kWeights)}}, value.operand(kBias)};
    if (depth < kDeepest && value != cell_) {
      if (rules::is_column_slice(value)) {
        const Dim& first = value.attributes().shape("range")[0];
        return affine(value.operand(0), depth + 1).mapped([&](const Value& part) {
          return slice(part, -1, first, width);
        });
      }
      if (const std::optional<Affine> combined = combination(value, depth)) return *combined;
    }
    return {{{value, identity(value)}}, zeros(value.dtype(), {width.constant()})};
  }

  std::optional<Affine> combination(const Value& value, int depth) const {
    const std::optional<Fn> fn = function_of(*value.node);
    if (fn != Fn::add && fn != Fn::mul) return std::nullopt;
    for (const auto& [a, b] : operands_of(value, *fn)) {
      const bool is_constant = b.is(op::constant) && (b.rank() < 2 || b.dim(0) == 1);
      if (a.type() != value.type() || (!is_constant && (fn == Fn::mul || b.type() != value.type()))) continue;
      Affine result = affine(a, depth + 1);
      if (fn == Fn::mul)
        return result.mapped([&, &factor = b](const Value& part) { return part * flatten_from(factor, 0); });
      result.add(is_constant ? Affine{{}, flatten_from(b, 0)} : affine(b, depth + 1));
      return result;
    }
    return std::nullopt;
  }

  const Scan& scan_;
  const Scan::State& h_;
  int64_t width_;
  Value cell_;  // an LSTM's new c, which its output gate may read
};

}  // namespace

std::optional<OrdinaryCell> recognise_cell(const Scan& scan) {
  if (scan.emitted.size() != 1 || scan.states.size() > 2 ||
      !std::ranges::all_of(scan.states, is_matrix, &Scan::State::previous))
    return std::nullopt;
  const size_t hidden = std::ranges::find(scan.states, scan.emitted[0], &Scan::State::next) - scan.states.begin();
  if (hidden == scan.states.size()) return std::nullopt;
  Recogniser recogniser(scan, hidden);
  if (scan.states.size() == 2) return recogniser.lstm(scan.states[1 - hidden]);
  const std::optional<OrdinaryCell> plain = recogniser.plain();
  return plain ? plain : recogniser.gru();
}

}  // namespace cntk::converter
