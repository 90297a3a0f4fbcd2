#include "support/cases.h"

namespace cntk::test {

void add_training_cases(std::vector<Case>& /*cases*/) {}

}  // namespace cntk::test
