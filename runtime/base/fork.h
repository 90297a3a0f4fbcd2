// The child of a fork has its parent's memory, but only the thread that forked.
#pragma once

#include <memory>
#include <tuple>

namespace cntk {

/// How many forks lie between this process and the one that loaded this code.
int fork_depth();

/// Owns something that has threads of its own. In the child of a fork it is empty: what the parent made is neither used
/// nor freed there, because a thread that is gone may have held a lock or been halfway through a change.
template <class T>
class ProcessLocal {
 public:
  ProcessLocal() = default;
  ProcessLocal(const ProcessLocal&) = delete;
  ProcessLocal& operator=(const ProcessLocal&) = delete;
  ~ProcessLocal() { reset(); }

  T* get() const { return depth_ == fork_depth() ? owned_.get() : nullptr; }
  T* operator->() const { return get(); }

  void reset(std::unique_ptr<T> made = nullptr) {
    if (get() == nullptr) std::ignore = owned_.release();
    owned_ = std::move(made);
    depth_ = fork_depth();
  }

 private:
  std::unique_ptr<T> owned_;
  int depth_ = 0;
};

}  // namespace cntk
