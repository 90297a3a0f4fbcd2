#pragma once

#include "graph/graph.h"

namespace cntk {

struct StridedMap;
struct PortableKernel;

/// A node, at the sizes of one call.
struct Call {
  /// Fails if the sizes are ones that the node does not accept.
  Call(const Node& called, Sizes known);

  const Attributes& attributes() const { return node->attributes(); }
  DType input_type(size_t position) const { return node->input(position).dtype(); }
  DType output_type(size_t position = 0) const { return node->types()[position].dtype; }

  const Node* node;
  Sizes sizes;
  std::vector<Extents> in;
  std::vector<Extents> out;
};

/// The addresses of a call's inputs, followed by those of its outputs.
struct Buffers {
  void* const* pointers;
  size_t input_count;
  void* scratch = nullptr;

  template <class T = void>
  const T* in(size_t position) const {
    return static_cast<const T*>(pointers[position]);
  }
  template <class T = void>
  T* out(size_t position = 0) const {
    return static_cast<T*>(pointers[input_count + position]);
  }
};

/// An entry in the table of operations. Any one of `decompose`, `maps`, `portable` and `host` makes it run on every
/// device; a back end may have a faster kernel of its own.
struct Operation {
  std::string_view name;
  std::string_view summary;
  std::string_view attributes;  ///< the names that it takes, separated by spaces
  Types (*infer)(const Attributes& attributes, const Types& inputs);

  /// The same results from simpler operations. Empty if this node is already as simple as it gets.
  Values (*decompose)(const Node& node) = nullptr;
  /// The work as scalar code over strided views.
  std::vector<StridedMap> (*maps)(const Call& call) = nullptr;
  /// The work as one of the kernels in ops/portable/.
  PortableKernel (*portable)(const Call& call) = nullptr;
  /// The work as host code, whatever the device: sequence bookkeeping, and algorithms that are serial by nature.
  void (*host)(const Call& call, const Buffers& buffers) = nullptr;
  /// For a host operation whose output size depends on data: the value of the symbol in its "measured" attribute.
  int64_t (*measure)(const Node& node, const Sizes& sizes, const Buffers& buffers) = nullptr;
};

}  // namespace cntk
