#include "training/evaluator.h"

#include "distributed/team.h"

namespace cntk::functions {

Total Evaluator::test(Arguments arguments, const std::string& device, bool over_all_workers) {
  const std::scoped_lock lock(mutex_);
  Total total;
  if (!arguments.empty()) {
    step_.run(arguments, {.device = device});
    total = step_.latest()[0];
  }
  return over_all_workers ? distributed::add_up({total})[0] : total;
}

}  // namespace cntk::functions
