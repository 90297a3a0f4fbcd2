// Losses and metrics. Each gives a number for each sample, so that they can be weighed and added.
#include "base/error.h"
#include "formats/cntk/network.h"
#include "operations.h"

namespace cntk::functions {
namespace {

using Formula = VariablePtr(const VariablePtr& result, const VariablePtr& target);

VariablePtr total(const VariablePtr& x) { return reduced(x, "Sum", {special_axis::kAllStatic}); }

VariablePtr product(const VariablePtr& a, const VariablePtr& b) { return primitive("ElementTimes", {a, b}); }

VariablePtr cross_entropy_with_softmax(const VariablePtr& scores, const VariablePtr& labels) {
  return primitive("Negate", {total(product(labels, primitive("LogSoftmax", {scores})))});
}

VariablePtr binary_cross_entropy(const VariablePtr& probabilities, const VariablePtr& labels) {
  const auto opposite = [](const VariablePtr& x) { return primitive("Minus", {filled(1), x}); };
  const VariablePtr of_ones = product(labels, primitive("Log", {probabilities}));
  const VariablePtr of_zeros = product(opposite(labels), primitive("Log", {opposite(probabilities)}));
  return primitive("Negate", {total(primitive("Plus", {of_ones, of_zeros}))});
}

VariablePtr squared_error(const VariablePtr& a, const VariablePtr& b) {
  const VariablePtr difference = primitive("Minus", {a, b});
  return total(product(difference, difference));
}

VariablePtr classification_error(const VariablePtr& scores, const VariablePtr& labels) {
  const auto best = [](const VariablePtr& x) { return reduced(x, "Argmax", {special_axis::kAllStatic}); };
  return primitive("NotEqual", {best(scores), best(labels)});
}

/// It is a block with CNTK's name, by which a saved model's criteria are told from its outputs.
Recipe criterion(std::string_view name, const std::string& block, Formula* formula) {
  return {name, 2, [block, formula](const VariableList& x, const Settings&) {
            // Broadcasting would hide a mistake.
            if (sample_of(x[0]) != sample_of(x[1]))
              fail("it compares samples of the shapes {} and {}", to_string(sample_of(x[0])),
                   to_string(sample_of(x[1])));
            const VariablePtr result = make_placeholder(x[0]->type);
            const VariablePtr target = make_placeholder(x[1]->type);
            const VariablePtr body = formula(result, target);
            return make_block(body->owner->shared_from_this(), {{result, x[0]}, {target, x[1]}}, block)->output();
          }};
}

}  // namespace

std::vector<Recipe> criterion_recipes() {
  return {criterion("cross_entropy_with_softmax", "CrossEntropyWithSoftmax", cross_entropy_with_softmax),
          criterion("binary_cross_entropy", "BinaryCrossEntropy", binary_cross_entropy),
          criterion("squared_error", "SquaredError", squared_error),
          criterion("classification_error", "ClassificationError", classification_error)};
}

}  // namespace cntk::functions
