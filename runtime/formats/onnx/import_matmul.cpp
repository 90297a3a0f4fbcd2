#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "base/text.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/determinant.h"
#include "ops/matmul.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Value scaled(const Value& x, double factor) { return factor == 1 ? x : cast(as_real(x) * factor, x.dtype()); }

/// The earliest files leave it to Gemm to flatten its operand.
Values gemm(const ImportContext& context) {
  const auto operand = [&](size_t position, std::string_view flag) {
    const Value matrix = context.opset < 29 ? flatten_from(context[position], 1) : context[position];
    return context.flag(flag) && matrix.rank() > 1 ? move_axis(matrix, -1, -2) : matrix;
  };
  const Value result = scaled(matmul(operand(0, "transA"), operand(1, "transB")), context.real("alpha", 1));
  const double beta = context.real("beta", 1);
  return {context.given(2) && beta != 0 ? result + scaled(context[2], beta) : result};
}

Values matrix_product(const ImportContext& context) {
  const Value& a = context[0];
  const Value& b = context[1];
  if (a.rank() <= 2 || b.rank() <= 2) return {matmul(a, b)};
  const Shape batch = joint_shape(axes_of(a.shape(), 0, a.rank() - 2), axes_of(b.shape(), 0, b.rank() - 2));
  return {matmul(expand(a, batch + axes_of(a.shape(), a.rank() - 2)), b)};
}

/// Every row is multiplied by every group, and then the chosen ones are picked.
Values grouped_matmul(const ImportContext& context) {
  expect_rank(context[1].type(), 3, "the weights");
  const Value weights = transpose(context[1], context.flag("transB") ? Ints{2, 0, 1} : Ints{1, 0, 2});
  Value all = matmul(context[0], flatten_from(weights, 1));
  if (context.given(3)) all = all + flatten_from(context[3], 0);
  const Dim& groups = weights.dim(1);
  const Value firsts = unsqueeze(iota(all.dim(0)) * size_value(groups), 1);
  return {
      gather(reshape(all, {all.dim(0) * groups, weights.dim(2)}), firsts + checked_index(context[2], groups, false))};
}

/// An operand of Einsum, with a letter for each axis.
struct Term {
  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  int axis_of(char letter) const { return static_cast<int>(letters.find(letter)); }

  Shape sizes_of(const std::string& some) const {
    Shape sizes;
    for (const char letter : some) sizes.push_back(value.dim(axis_of(letter)));
    return sizes;
  }

  Value ordered(const std::string& order) const {
    Ints permutation;
    for (const char letter : order) permutation.push_back(axis_of(letter));
    return transpose(value, permutation);
  }

  /// Keeps the diagonal of any axes that have the same letter.
  void merge_repeats() {
    for (int second = static_cast<int>(letters.size()) - 1; second > 0; --second) {
      const int first = axis_of(letters[second]);
      if (first == second) continue;
      const Value beside = move_axis(value, second, first + 1);
      const Dim& size = beside.dim(first);
      const Shape merged = axes_of(beside.shape(), 0, first) + Shape{size * size} + axes_of(beside.shape(), first + 2);
      value = gather(reshape(beside, merged), iota(size) * size_value(size + 1), first);
      letters.erase(second, 1);
    }
  }

  void sum_all_but(const std::string& kept) {
    for (int axis = static_cast<int>(letters.size()) - 1; axis >= 0; --axis) {
      if (kept.find(letters[axis]) != std::string::npos) continue;
      value = squeeze(reduce(value, "sum", {axis}), axis);
      letters.erase(axis, 1);
    }
  }

  Value value;
  std::string letters;
};

/// One product, over the letters that both have and that nothing else needs.
Term contract(Term a, Term b, const std::string& needed) {
  a.sum_all_but(needed + b.letters);
  b.sum_all_but(needed + a.letters);
  std::string batch, inner, left, right;
  for (const char letter : a.letters)
    (!b.has(letter) ? left : needed.find(letter) != std::string::npos ? batch : inner) += letter;
  std::ranges::copy_if(b.letters, std::back_inserter(right), [&](char letter) { return !a.has(letter); });
  const Shape outer = joint_shape(a.sizes_of(batch), b.sizes_of(batch));
  const Shape summed = joint_shape(a.sizes_of(inner), b.sizes_of(inner));
  const Shape rows = a.sizes_of(left);
  const Shape columns = b.sizes_of(right);
  const Value first = expand(a.ordered(batch + left + inner), outer + rows + summed);
  const Value second = expand(b.ordered(batch + inner + right), outer + summed + columns);
  const Value result = matmul(reshape(first, outer + Shape{product(rows), product(summed)}),
                              reshape(second, outer + Shape{product(summed), product(columns)}));
  return {reshape(result, outer + rows + columns), batch + left + right};
}

/// The axes that an ellipsis stands for get letters that no equation has, counted from the last.
std::string spelled_out(std::string letters, int64_t covered) {
  const size_t dots = letters.find("...");
  std::string made;
  for (int64_t back = covered; back > 0; --back) made += static_cast<char>(back);
  return dots == std::string::npos ? letters : letters.replace(dots, 3, made);
}

Values einsum(const ImportContext& context) {
  std::string equation = context.attributes.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string listed = equation.substr(0, arrow) + ",";
  std::vector<Term> terms;
  std::string all;
  int64_t widest = 0;
  for (size_t comma = 0; (comma = listed.find(',')) != std::string::npos; listed.erase(0, comma + 1)) {
    const std::string written = listed.substr(0, comma);
    const Value& operand = context[terms.size()];
    const int64_t covered = operand.rank() - std::ranges::count_if(written, ascii::is_letter);
    terms.push_back({operand, spelled_out(written, covered)});
    if (std::ssize(terms.back().letters) != operand.rank())
      fail("{} does not fit the shape {}", quote(written), to_string(operand.shape()));
    widest = std::max(widest, covered);
    all += terms.back().letters;
    terms.back().merge_repeats();
  }
  if (terms.size() != context.inputs.size())
    fail("{} does not have {} operands", quote(equation), context.inputs.size());

  std::string result = spelled_out(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), widest);
  for (char letter = 'A'; letter <= 'z' && arrow == std::string::npos; ++letter) {
    if (std::ranges::count(all, letter) == 1) result += letter;
  }
  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (const Term& later : std::span(terms).subspan(i + 1)) needed += later.letters;
    total = contract(total, terms[i], needed);
  }
  total.sum_all_but(result);
  if (!std::ranges::is_permutation(total.letters, result))
    fail("the result of {} is not made of its operands' axes", quote(equation));
  return {total.ordered(result)};
}

constexpr auto kImports = std::to_array<Import>({
    {"Det", [](const ImportContext& s) { return apply_all(op::determinant, {s[0]}); }},
    {"Einsum", einsum, "equation"},
    {"Gemm", gemm, "alpha beta broadcast transA transB"},
    {"GroupedMatMul", grouped_matmul, "transB"},
    {"MatMul", matrix_product},
});

}  // namespace

std::span<const Import> matmul_imports() { return kImports; }

}  // namespace cntk::onnx
