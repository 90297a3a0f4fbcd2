#pragma once

#include "exec/arena.h"

namespace cntk {

/// A few numbers that a step sends to the host as soon as it has them. So the host can read a loss, and go on to the
/// next minibatch, while a GPU is still in the backward pass.
class Report {
 public:
  Report(size_t count, Stream& stream);

  /// A node that sends a vector of float64. It is for a graph that has been through the passes.
  static Value sending(const Value& numbers);
  /// Null unless the node is such a one.
  std::unique_ptr<Kernel> compile(const Node& node) const;

  /// Before each run, once the last has ended.
  void expect();
  /// Waits for the numbers, but not for long. They are also there once the stream has finished.
  bool arrives() const;
  double operator[](size_t position) const;

 private:
  Arena memory_;
  std::span<uint64_t> words_;
};

}  // namespace cntk
