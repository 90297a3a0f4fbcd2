#include "base/process.h"

#include "base/budget.h"
#include "base/error.h"
#include "base/platform.h"

namespace cntk {

void run_on_stack(size_t bytes, const std::function<void()>& work) {
  struct Job {
    const std::function<void()>& work;
    Budget* budget = Budget::current();
    std::exception_ptr error;
  } job{work};
  const auto run = [](void* pointer) {
    Job& own = *static_cast<Job*>(pointer);
    Budget::current() = own.budget;
    try {
      own.work();
    } catch (...) {
      own.error = std::current_exception();
    }
  };
  if (!platform::run_thread(bytes, run, &job))
    fail("out of memory: there is no room for a stack of {} MiB", bytes >> 20);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace cntk
