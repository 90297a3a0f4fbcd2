#pragma once

// A plug-in's operation is a Foreign node. Files hold its name, as "plugin_operation", and each of its settings, as
// "setting.<name>". They never hold a path.

#include "formats/cntk/network.h"
#include "plugins/plugins.h"

namespace cntk {

/// The attributes of a new Foreign node, with its code. Fails for an operation or a setting that no plug-in has.
Attributes plugin_node(const Plugins& plugins, const std::string& operation, const Attributes& settings,
                       int64_t result);

/// Gives its code to each Foreign node that a plug-in has an operation for. That goes for CNTK's user-defined functions
/// too, by the name of their class or native operation. The other nodes are errors only if they are needed.
void attach_plugins(Network& network, const Plugins& plugins);

}  // namespace cntk
