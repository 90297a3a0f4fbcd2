#include "support/cases.h"

namespace cntk::test {

void add_transformer_cases(std::vector<Case>& /*cases*/) {}

}  // namespace cntk::test
