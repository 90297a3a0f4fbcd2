#include "session_pool.h"

#include <algorithm>

#include "base/thread_pool.h"

namespace cntk::python {

SessionPool::SessionPool(std::shared_ptr<const Model> model, int threads)
    : model_(std::move(model)), threads_(threads == 0 ? available_cores() : threads) {
  slots_.emplace_back(model_, threads);
}

SessionPool::Lease::Lease(SessionPool& pool) {
  const std::scoped_lock lock(pool.mutex_);
  auto slot = std::ranges::find_if(pool.slots_, [](const Slot& each) { return !each.is_busy; });
  if (slot == pool.slots_.end())
    slot =
        pool.slots_.emplace(slot, pool.model_, std::max(pool.threads_ / static_cast<int>(pool.slots_.size() + 1), 1));
  slot->is_busy = true;
  session_ = &slot->session;
  is_busy_ = &slot->is_busy;
}

void StopSwitch::set(bool is_set) {
  const std::scoped_lock lock(mutex_);
  is_set_ = is_set;
  for (Session* session : watched_) session->set_cancelled(is_set);
}

void StopSwitch::watch(Session& session, const std::function<void()>& work) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_set_) throw Cancelled();
    watched_.push_back(&session);
  }
  const std::shared_ptr<void> leave(nullptr, [&](void*) {
    const std::scoped_lock lock(mutex_);
    std::erase(watched_, &session);
    session.set_cancelled(false);
  });
  work();
}

}  // namespace cntk::python
