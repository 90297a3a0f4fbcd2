#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace cntk {

/// The number of cores that this process may use.
int available_cores();

/// A team of threads that serves one caller at a time. The caller is member 0.
/// Workers start when first needed, spin briefly after a job, and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }
  bool busy() const { return busy_; }

  /// How many members are worth waking for `work`, counted in simple vector operations on one element.
  int members_for(int64_t work) const {
    constexpr int64_t kWorkPerMember = 16384;
    return static_cast<int>(std::clamp<int64_t>(work / kWorkPerMember, 1, size_));
  }

  /// Gives each of the first `members` at least so much memory, which only it touches, and which no job may count on
  /// to keep its contents. It stays in that core's cache from job to job, as shared memory would not.
  void reserve_scratch(int members, size_t bytes);
  template <class T = std::byte>
  T* scratch_of(int member) const {
    return reinterpret_cast<T*>(scratch_[member].memory.get());
  }
  void free_scratch() { scratch_.assign(size_, {}); }

  /// Runs job(member) on `members` threads at the same time. Rethrows the first exception, once all have ended.
  template <class Job>
  void run(int members, const Job& job) {
    if (members <= 1) return job(0);
    run_erased(members, &job, [](const void* erased, int member) { (*static_cast<const Job*>(erased))(member); });
  }

  /// Splits [0, count) evenly, and runs job(begin, end) on each part.
  template <class Job>
  void for_ranges(int64_t count, int64_t work_per_item, const Job& job) {
    const auto members = static_cast<int>(std::min<int64_t>(members_for(count * work_per_item), count));
    if (members == 0) return;
    run(members, [&](int member) { job(count * member / members, count * (member + 1) / members); });
  }

  /// Gives each of `members` as many tasks, and runs job(member, owner, task) once for every one. A member starts with
  /// its own task 0 and goes through its own in order. It then takes those that a slower member has not reached.
  template <class Job>
  void share_tasks(int members, int64_t tasks_each, const Job& job) {
    if (members <= 1 || tasks_each == 1) {
      return run(members, [&](int member) {
        for (int64_t task = 0; task < tasks_each; ++task) job(member, member, task);
      });
    }
    for (int owner = 0; owner < members; ++owner) queues_[owner].next.store(1, std::memory_order_relaxed);
    run(members, [&](int member) {
      job(member, member, int64_t{0});
      for (int turn = 0; turn < members; ++turn) {
        const int owner = (member + turn) % members;
        Queue& queue = queues_[owner];
        for (int64_t task = queue.take(tasks_each); task < tasks_each; task = queue.take(tasks_each))
          job(member, owner, task);
      }
    });
  }

 private:
  struct Worker;
  struct alignas(64) Queue {
    std::atomic<int64_t> next = 0;

    /// Only reads an empty queue, so that its cache line need not move.
    int64_t take(int64_t end) {
      return next.load(std::memory_order_relaxed) < end ? next.fetch_add(1, std::memory_order_relaxed) : end;
    }
  };

  struct Scratch {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  void run_erased(int members, const void* job, void (*call)(const void*, int));
  void serve(Worker& worker, int member);

  int size_;
  bool busy_ = false;
  const void* job_ = nullptr;
  void (*call_)(const void*, int) = nullptr;  // null tells workers to stop
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<Queue> queues_;
  std::vector<Scratch> scratch_;
  alignas(64) std::atomic<int> unfinished_ = 0;
};

/// A meeting point for the members of one ThreadPool::run, for waits too short to sleep through.
class SpinBarrier {
 public:
  explicit SpinBarrier(int members) : members_(members) {}
  void wait();

 private:
  int members_;
  alignas(64) std::atomic<int64_t> arrivals_ = 0;
};

}  // namespace cntk
