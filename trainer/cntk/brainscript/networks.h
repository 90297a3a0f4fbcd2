#pragma once

#include "brainscript/natives.h"

/// Whole networks as a script sees them.
namespace cntk::bs {

/// The nodes that are members of a record, named after them and tagged by its featureNodes, labelNodes and so on.
Object network_of(Interpreter& interpreter, const Scope& record);

/// A node, by its name or that with _ for each dot; or a dynamic axis.
Object member_of_model(const Interpreter& interpreter, const Model& model, const std::string& name);

Object computation_network(const Call& call);
Object load_model(const Call& call);
Object clone_function(const Call& call);
Object edit_model(const Call& call);

}  // namespace cntk::bs
