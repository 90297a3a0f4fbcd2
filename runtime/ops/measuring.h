#pragma once

#include "graph/operation.h"

// Sizes that depend on data. A node gives a value to the symbol in its attribute "measured", or to several, whose names
// are that and then '#' and a number. Other nodes may mention such a symbol without reading the node.
namespace cntk {

namespace op {
extern const Operation measure;
}  // namespace op

/// Makes `symbol` stand for an integer scalar. The result is empty.
Value measure(const Value& size, const std::string& symbol);

/// The "measured" attribute of the node that would give this symbol its value.
std::string_view measurement_of(std::string_view symbol);

/// Adds the symbols in the node's types and attributes that are not in the list yet.
void collect_symbols(const Node& node, std::vector<std::string>& symbols);

/// Puts before the outputs each of `measuring` whose symbol the graph mentions, or that is a guard and has none, and
/// returns their number. Then no pass can drop them; and if they are in the order in which they were made, each is
/// sorted before any mention of its symbol.
int keep_measurements(Graph& graph, const Values& measuring);

}  // namespace cntk
