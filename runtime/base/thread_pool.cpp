#include "base/thread_pool.h"

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "base/budget.h"
#include "base/fork.h"
#include "base/processor.h"
#include "base/tensor.h"

namespace cntk {
namespace {

/// Spins, and then yields, in case the awaited thread needs this core.
template <class Done>
void spin_until(const Done& done) {
  constexpr int kSpinsBeforeYield = 256;
  for (int spins = 0; !done(); ++spins) {
    if (spins < kSpinsBeforeYield) {
      processor::relax();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace

struct alignas(64) ThreadPool::Worker {
  std::atomic<uint32_t> jobs_posted = 0;
  std::exception_ptr failure;
  ProcessLocal<std::jthread> thread;  // The child of a fork starts its own.

  void post() {
    ++jobs_posted;
    jobs_posted.notify_one();
  }
};

ThreadPool::ThreadPool(int size) : size_(size), queues_(size), scratch_(size) {}

ThreadPool::~ThreadPool() {
  call_ = nullptr;
  for (const auto& worker : workers_) worker->post();
  for (const auto& worker : workers_) worker->thread.reset();
}

void ThreadPool::reserve_scratch(int members, size_t bytes) {
  for (Scratch& scratch : std::span(scratch_).first(members)) {
    if (bytes <= scratch.bytes) continue;
    Budget::spend(Resource::arena_bytes, static_cast<int64_t>(bytes - scratch.bytes));
    scratch = {allocate_aligned(bytes), bytes};
  }
}

void ThreadPool::serve(Worker& worker, int member) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kSpinTime{200};
  for (uint32_t done = 0;; ++done) {
    const auto deadline = Clock::now() + kSpinTime;
    spin_until([&] { return worker.jobs_posted.load() != done || Clock::now() > deadline; });
    worker.jobs_posted.wait(done);
    if (call_ == nullptr) return;
    try {
      call_(job_, member);
    } catch (...) {
      worker.failure = std::current_exception();
    }
    --unfinished_;
  }
}

void ThreadPool::run_erased(int members, const void* job, void (*call)(const void*, int)) {
  if (!workers_.empty() && workers_[0]->thread.get() == nullptr) workers_.clear();
  workers_.reserve(size_);
  while (std::ssize(workers_) < members - 1) {
    auto worker = std::make_unique<Worker>();
    const int member = static_cast<int>(workers_.size()) + 1;
    worker->thread.reset(std::make_unique<std::jthread>([this, &own = *worker, member] { serve(own, member); }));
    workers_.push_back(std::move(worker));
  }
  job_ = job;
  call_ = call;
  busy_ = true;
  unfinished_ = members - 1;
  for (int i = 0; i < members - 1; ++i) workers_[i]->post();

  std::exception_ptr failure;
  try {
    call(job, 0);
  } catch (...) {
    failure = std::current_exception();
  }
  spin_until([&] { return unfinished_.load() == 0; });
  busy_ = false;
  for (int i = 0; i < members - 1; ++i) {
    if (workers_[i]->failure) {
      const std::exception_ptr theirs = std::exchange(workers_[i]->failure, nullptr);
      if (!failure) failure = theirs;
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void SpinBarrier::wait() {
  if (members_ == 1) return;
  const int64_t everyone = (arrivals_++ / members_ + 1) * members_;
  spin_until([&] { return arrivals_.load(std::memory_order_acquire) >= everyone; });
}

}  // namespace cntk
