#pragma once

#include "exec/executor.h"

namespace cntk {

/// Runs an If or a Loop. It does so before its segment is laid out, because the sizes of its results are known only
/// afterwards, and holds the results until they have a place.
class ControlRunner {
 public:
  ControlRunner(const Program::Step& step, Stream& stream);

  /// Reads only the inputs of `buffers`, and adds the sizes that it finds.
  void run(const Buffers& buffers, Sizes& sizes);
  /// Copies the results to the outputs of `buffers`.
  void deliver(const Buffers& buffers) const;
  size_t arena_bytes() const;

 private:
  struct Result {
    const void* address = nullptr;
    size_t bytes = 0;
    /// A carried value is written to each in turn, and a stack moves from one to the other when it grows.
    std::array<Arena, 2> memory;
  };

  void run_branch(const Buffers& buffers, Sizes& sizes);
  void run_loop(const Buffers& buffers, Sizes& sizes);
  void append(Result& stack, const void* address, size_t bytes);
  bool goes_on(const Graph& body);

  const Node& node_;
  Stream& stream_;
  std::vector<std::unique_ptr<Executor>> bodies_;
  std::vector<Result> results_;
};

}  // namespace cntk
