#include "sgd/evaluation.h"

#include "distributed/team.h"
#include "sgd/interrupt.h"

namespace cntk::sgd {

Totals evaluate(FedStep& step, const Criteria& criteria, int64_t minibatch_size, int64_t samples,
                const LogInterval& interval, Log& log, Profiler* profiler) {
  int64_t count = 0;
  int64_t logged = 0;
  Totals at_last_line;
  const auto log_line = [&] {
    const Totals totals = distributed::add_up(step.step().totals());
    log.line(format("Minibatch[{}-{}]: {}", std::exchange(logged, count) + 1, count,
                    criteria.text(since(totals, at_last_line))));
    at_last_line = totals;
  };

  step.step().reset_totals();
  auto stretch = loader::Stretch::first(samples, minibatch_size);
  stretch.shard = {distributed::world().rank(), distributed::world().size()};
  loader::Prefetcher minibatches = step.feeder().read({}, stretch);
  while (const loader::Minibatch* minibatch = minibatches.next()) {
    if (minibatch->batch.size() > 0) step.run(*minibatch);
    if (profiler != nullptr) profiler->count(step.step(), log);
    if (interval.is_due(++count) && interval.is_on) log_line();
    log.show_progress("Evaluating", fraction_done(*minibatch, stretch));
    stop_if_interrupted();
  }
  if (interval.is_on && logged < count) log_line();
  if (profiler != nullptr) profiler->finish(step.step(), log);
  Totals totals = distributed::add_up(step.step().totals());
  log.line(format("Final Results: Minibatch[1-{}]: {}", count, criteria.text(totals, true)));
  return totals;
}

}  // namespace cntk::sgd
