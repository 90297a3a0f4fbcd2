#pragma once

#include <cstddef>
#include <memory>

// Memory for large results. The system clears each new page as it is first touched, which can take longer than the
// model does, so the blocks of results that Python has dropped are used again. All of this needs the GIL, releasing
// included.
namespace cntk::python {

/// malloc recycles anything smaller by itself.
constexpr size_t kSmallestBlock = size_t{64} << 10U;

struct ResultBlock {
  /// It has some room to spare, for results that grow.
  static ResultBlock of_at_least(size_t bytes);

  std::shared_ptr<std::byte> memory;
  size_t capacity = 0;
};

}  // namespace cntk::python
