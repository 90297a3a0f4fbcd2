#pragma once

#include "api/session.h"
#include "numpy_buffers.h"

namespace cntk::python {

/// Gives callers a model's presents as read-only views of its KV cache, and knows them again when they are fed back.
class Presents {
 public:
  /// A past that lies in a block.
  struct Past {
    std::shared_ptr<const CacheBlock> block;
    std::array<int64_t, 4> shape{};
  };

  /// Those of one run.
  class Arrays {
   public:
    Arrays(const Presents& presents, std::shared_ptr<const CacheBlock> block)
        : presents_(presents), block_(std::move(block)) {}
    nanobind::object of(size_t output);

   private:
    const Presents& presents_;
    std::shared_ptr<const CacheBlock> block_;
    // Indexing an array is much quicker than making one, so parts of one shape are rows of one.
    nanobind::object parts_;
    size_t first_ = 0, end_ = 0;
  };

  explicit Presents(const Model& model);

  bool has(size_t output) const { return parts_of_outputs_.contains(output); }
  /// Without a block, unless the input is a past and the array shows its part of one.
  Past find(size_t input, nanobind::handle array) const;

 private:
  const CachePool* pool_;
  std::map<size_t, size_t> parts_of_inputs_, parts_of_outputs_;
};

}  // namespace cntk::python
