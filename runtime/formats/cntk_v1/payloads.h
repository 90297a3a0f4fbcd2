#pragma once

#include <map>
#include "formats/cntk/network.h"
#include "formats/cntk_v1/cursor.h"

namespace cntk::v1 {

/// How a file spells its nodes. Only the version is written down; the rest is found by trying.
struct Dialect {
  int64_t version;
  DType type;         ///< before version 7, of every node
  size_t seed_bytes;  ///< in version 16, as long as the writer's `long`
};

/// The V2 name of each node type that V1 calls something else.
const std::map<std::string_view, std::string_view>& renamed_operations();
std::vector<std::string_view> operations_with_payloads();

/// Reads what follows a node's name, and turns the node into its V2 equivalent.
void read_payload(Cursor& file, const Dialect& dialect, NetworkNode& node);

}  // namespace cntk::v1
