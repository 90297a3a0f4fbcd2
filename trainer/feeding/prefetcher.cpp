#include "feeding/prefetcher.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace cntk::feeding {
namespace {

constexpr size_t kMostMinibatches = 32;
constexpr int64_t kMostValues = int64_t{8} << 20U;

int64_t values_in(const Minibatch& minibatch) {
  int64_t count = 0;
  for (const data::Stream& stream : minibatch.batch.streams) count += stream.value_count();
  return count;
}

}  // namespace

struct Prefetcher::Queue {
  /// The thread sleeps from full until half empty, so that small minibatches don't each pay for waking it.
  bool is_full() const { return ready.size() >= kMostMinibatches || values >= kMostValues; }
  bool is_low() const { return ready.size() <= kMostMinibatches / 2 && values <= kMostValues / 2; }

  void fill(Packer& packer) {
    while (std::optional<Minibatch> minibatch = packer.next()) {
      std::unique_lock lock(mutex);
      values += values_in(*minibatch);
      ready.push_back(std::move(*minibatch));
      changed.notify_one();
      if (is_full()) changed.wait(lock, [this] { return is_low() || is_abandoned; });
      if (is_abandoned) return;
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Minibatch> ready;
  int64_t values = 0;
  bool has_ended = false;
  bool is_abandoned = false;
  std::exception_ptr error;
  std::thread thread;
};

Prefetcher::Prefetcher(Packer packer) : queue_(std::make_unique<Queue>()) {
  queue_->thread = std::thread([&queue = *queue_, packer = std::move(packer)]() mutable {
    try {
      queue.fill(packer);
    } catch (...) {
      queue.error = std::current_exception();
    }
    const std::scoped_lock lock(queue.mutex);
    queue.has_ended = true;
    queue.changed.notify_one();
  });
}

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->is_abandoned = true;
  }
  queue_->changed.notify_one();
  queue_->thread.join();
}

std::optional<Minibatch> Prefetcher::next() {
  Queue& queue = *queue_;
  std::unique_lock lock(queue.mutex);
  queue.changed.wait(lock, [&] { return !queue.ready.empty() || queue.has_ended; });
  if (queue.ready.empty()) {
    if (queue.error) std::rethrow_exception(queue.error);
    return std::nullopt;
  }
  Minibatch minibatch = std::move(queue.ready.front());
  queue.ready.pop_front();
  queue.values -= values_in(minibatch);
  if (queue.is_low()) queue.changed.notify_one();
  return minibatch;
}

}  // namespace cntk::feeding
