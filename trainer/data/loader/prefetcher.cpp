#include "data/loader/prefetcher.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace cntk::loader {
namespace {

constexpr size_t kMostMinibatches = 32;
constexpr int64_t kMostValues = int64_t{8} << 20U;

/// A place in the order of the minibatches. A thread takes it when it makes the plan, and fills it later.
struct Slot {
  bool is_done = false;
  std::optional<Minibatch> minibatch;  // empty at the end
  std::exception_ptr error;
  int64_t values = 0;
};

}  // namespace

struct Prefetcher::Queue {
  explicit Queue(Packer from) : packer(std::move(from)) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    {
      const std::scoped_lock lock(mutex);
      has_ended = true;
    }
    has_room.notify_all();
    for (std::thread& thread : threads) thread.join();
  }

  /// The threads sleep from full until half empty, so that small minibatches don't each pay for waking them.
  bool is_full() const {
    return slots.size() > workers && (slots.size() >= kMostMinibatches + workers || values >= kMostValues);
  }
  bool is_low() const {
    return slots.size() <= workers || (slots.size() <= kMostMinibatches / 2 && values <= kMostValues / 2);
  }

  /// Null once there is no more to do.
  Slot* take_slot() {
    std::unique_lock lock(mutex);
    if (is_full()) has_room.wait(lock, [this] { return is_low() || has_ended; });
    return has_ended ? nullptr : &slots.emplace_back();
  }

  void work() {
    for (std::unique_lock turn(planning); Slot* slot = take_slot(); turn.lock()) {
      Slot made{.is_done = true};
      try {
        std::optional<Plan> plan = packer.next();
        if (plan) {
          turn.unlock();
          made.minibatch = plan->fill();
          for (const data::StreamData& stream : made.minibatch->batch.streams) made.values += stream.value_count();
        }
      } catch (...) {
        made.error = std::current_exception();
      }
      const std::scoped_lock lock(mutex);
      has_ended |= !made.minibatch;
      values += made.values;
      *slot = std::move(made);
      has_result.notify_one();
      if (has_ended) return has_room.notify_all();
    }
  }

  std::mutex planning;  // held from taking a slot until its plan is made
  Packer packer;
  size_t workers = packer.useful_threads();
  std::vector<std::thread> threads;

  std::mutex mutex;
  std::condition_variable has_room, has_result;
  std::deque<Slot> slots;
  int64_t values = 0;
  bool has_ended = false;
};

Prefetcher::Prefetcher(Packer packer) : queue_(std::make_unique<Queue>(std::move(packer))) {
  for (size_t i = 0; i < queue_->workers; ++i) queue_->threads.emplace_back(&Queue::work, queue_.get());
}

Prefetcher::~Prefetcher() = default;

Minibatch* Prefetcher::next() {
  Queue& queue = *queue_;
  queue.packer.recycle(std::exchange(current_, {}));
  std::unique_lock lock(queue.mutex);
  while (true) {
    queue.has_result.wait(lock, [&] { return !queue.slots.empty() && queue.slots.front().is_done; });
    Slot& slot = queue.slots.front();
    if (slot.error) std::rethrow_exception(slot.error);
    if (!slot.minibatch) return nullptr;
    current_ = std::move(*slot.minibatch);
    queue.values -= slot.values;
    queue.slots.pop_front();
    if (queue.is_low()) queue.has_room.notify_all();
    // All its sequences may have been left out.
    if (current_.samples > 0) return &current_;
  }
}

}  // namespace cntk::loader
