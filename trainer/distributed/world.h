#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/tensor.h"
#include "distributed/modules/calls.h"

namespace cntk::distributed {

/// The processes of a run. Until join(), this one is alone, and what needs all of them gives back what it is given.
/// All must call those members in the same order, each from one thread.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  /// How many processes mpirun or Slurm has started; 0 if neither has started this one.
  static int launched();
  /// Fails if MPI can't be loaded, or can't be called from several threads.
  void join();
  void leave();
  /// Stops every process.
  void abort(int status);

  bool is_joined() const { return mpi_ != nullptr; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Only one process writes files and the log.
  bool leads() const { return rank_ == 0; }
  /// Among the processes on this machine.
  int local_rank() const { return local_rank_; }
  /// How many processes, this one included, may run on this one's cores.
  int sharing_cores() const { return sharing_cores_; }

  // These need all processes.

  void meet() { sum({0}); }
  std::vector<double> sum(std::vector<double> numbers);
  /// Of float32 or float64.
  Tensor sum(const Tensor& tensor);
  /// Overwrites the elements with the leader's.
  void broadcast(const Tensor& tensor);
  /// With a first axis for the ranks.
  Tensor gather(const Tensor& tensor);
  std::vector<std::string> gather(const std::string& text);

  /// Goes on in the background, and keeps `memory` until it has ended. Returns what waits for that. Needs join().
  std::function<void()> start(cntk_collective collective, const void* from, void* to, int64_t count,
                              std::shared_ptr<void> memory = nullptr);

  /// Numbers that are spread over the ranks, and that each can add to while the others are busy. They begin as zeros.
  class Server {
   public:
    /// Needs all processes, and join().
    Server(World& world, DType dtype, int64_t count);
    /// Returns what they were before.
    Tensor fetch_and_add(const Tensor& terms) const;
    /// Needs all processes, so it is not left to a destructor: after a failure the others would never come.
    void close() const;

   private:
    int64_t begin_of(int rank) const { return count_ * rank / world_->size(); }

    World* world_;
    int64_t count_;
    void* window_;
  };

 private:
  class Mpi;

  void look_at_neighbours();

  std::unique_ptr<Mpi> mpi_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int sharing_cores_ = 1;
};

/// MPI gives a process one.
World& world();

/// The table of calls of libcntktrain_`name`.so. Fails, with the loader's reason, if that can't be opened.
const void* open_module(std::string_view name);

}  // namespace cntk::distributed
