#pragma once

#include <list>
#include <mutex>

#include "api/session.h"

namespace cntk::python {

/// Lets callers on any number of threads run one model at the same time.
class SessionPool {
 public:
  /// A session that serves nobody else while this lasts.
  class Lease {
   public:
    explicit Lease(SessionPool& pool);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { *is_busy_ = false; }

    Session* operator->() const { return session_; }
    Session& operator*() const { return *session_; }

   private:
    Session* session_;
    std::atomic<bool>* is_busy_;
  };

  /// A caller who is alone gets `threads`, or with 0 every core. One who finds n - 1 others at work gets an n-th.
  SessionPool(std::shared_ptr<const Model> model, int threads);

  const Model& model() const { return *model_; }

 private:
  struct Slot {
    Slot(std::shared_ptr<const Model> model, int threads) : session(std::move(model), threads, false) {}
    Session session;
    std::atomic<bool> is_busy = false;
  };

  std::shared_ptr<const Model> model_;
  int threads_;
  std::mutex mutex_;
  std::list<Slot> slots_;
};

/// Stops the runs that watch it, from any thread, and those that begin while it is set.
class StopSwitch {
 public:
  void set(bool is_set);
  bool is_set() const { return is_set_; }
  /// Throws Cancelled if the switch is set before `work` has run the session.
  void watch(Session& session, const std::function<void()>& work);

 private:
  std::mutex mutex_;
  std::atomic<bool> is_set_ = false;
  std::vector<Session*> watched_;
};

}  // namespace cntk::python
