#pragma once

// A decoder's KV cache. As a file has it, each call takes the pasts and gives longer presents. Here it lies outside the
// graph, in blocks that the session names in a table, with a CacheRow for each sequence, and is written in place.

#include <optional>

#include "graph/model_graph.h"
#include "ops/portable/kv_cache.h"

namespace cntk {

namespace op {
/// Takes a past [batch, heads, length, width], new rows, and where each sequence's begin. Gives the past with these
/// rows in place, which with "circular" may wrap around. With "room", the result has that length, and zeros after them.
extern const Operation tensor_scatter;

/// Completes the session's table with the starts that the graph computes. Its attributes describe the cache.
extern const Operation cache_table;

/// Takes the table, the places of two parts, queries, keys, values, cosines and sines. Writes the keys and values into
/// the cache, and gives the queries, which an Attention with "cached" must read. The attributes are that Attention's.
/// With "interleaved" there, whatever its value, queries and keys first go through Rotary.
extern const Operation cache_append;
}  // namespace op

constexpr size_t kAppendedQueries = 2;
constexpr int64_t kCacheColumns = sizeof(portable::CacheRow) / sizeof(int64_t);

/// The cache of a graph, and the ports that stand for it.
struct CacheLayout {
  /// How a present comes from its past.
  enum class Update : uint8_t { concat, scatter, scatter_and_clear };

  /// The keys or the values of a layer.
  struct Part {
    size_t past, present;  ///< among the ports
    int64_t heads, width;
    int64_t place;  ///< how many elements a token has in the parts before it

    bool operator==(const Part&) const = default;
  };

  /// Nothing, unless the graph has a CacheTable.
  static std::optional<CacheLayout> of(const ModelGraph& model);

  int64_t token_elements() const { return parts.back().place + parts.back().heads * parts.back().width; }

  std::vector<Part> parts;
  Update update = Update::concat;
  DType dtype = DType::f32;
  Dim batch, length, new_tokens;  ///< of the presents
  int table = -1;                 ///< among the graph's inputs
  int starts = -1;                ///< among its outputs, unless the update is a Concat
};

}  // namespace cntk
