#pragma once

#include <atomic>

#include "api/feed.h"
#include "exec/program.h"
#include "formats/plan/reader.h"
#include "ops/assumption.h"
#include "ops/kv_cache.h"

namespace cntk {

/// The calls that a graph serves: by which inputs are fed, in what form and shape, and by its guards.
class Signature {
 public:
  /// `places` gives, for each of the graph's ports, the index of its feed.
  Signature(const ModelGraph& model, std::vector<size_t> places);

  /// Gives the inputs' symbols their sizes, and tells whether the call suits the graph, as far as can be known. `sizes`
  /// may come with some that have been measured. If two sizes with one name differ, `clash` is given a message.
  bool bind(std::span<const Feed> feeds, Sizes& sizes, std::string* clash = nullptr) const;
  /// Null, unless a run stopped with a guard broken. Then it notes the measured sizes that led there.
  const Assumption* find_broken(const Sizes& sizes, Sizes& measured) const;
  bool has_open_sizes() const;
  size_t place_of(size_t port) const { return inputs_[port].place; }

 private:
  struct Input {
    std::string name;
    size_t place;
    bool is_sequence;
    Ints extents;                      // -1 where it is open
    std::vector<std::string> symbols;  // empty where it is not
    std::string entries;               // the symbol for their number, if it is taken as compressed rows
  };

  std::vector<Input> inputs_;
  std::vector<Assumption> assumptions_;
};

/// Fails as a run would, if a node does not accept the sizes of its operands. Those whose sizes are not given are
/// passed over.
void check_sizes(const Graph& graph, const Sizes& sizes);

/// One compilation of a model.
struct Variant {
  Variant(plan::Variant optimised, std::vector<size_t> places, const Device& device);

  ModelGraph description;
  Signature signature;
  std::unique_ptr<const CacheLayout> cache;  ///< null if it has none
  std::vector<int> presents;                 ///< with a cache, its part for each of the graph's outputs, or -1
  Program program;
  mutable std::atomic<bool> has_run = false;
};

}  // namespace cntk
