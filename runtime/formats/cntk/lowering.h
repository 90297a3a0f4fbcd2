#pragma once

#include "formats/cntk/network.h"
#include "formats/read.h"

namespace cntk {

/// The part of a network that the requested outputs need, as an acyclic graph. Nothing else is looked at, so an
/// unsupported node matters only if it is needed.
ModelGraph lower(const Network& network, const Request& request);

struct Translator;

/// Translates the nodes behind `nodes` into the translator's variables. The result has their inputs, and no outputs.
ModelGraph lower_behind(Translator& translator, const std::vector<int>& nodes);

/// Gives a translated node an output port.
void add_output_port(const Translator& translator, int node, const std::string& name, ModelGraph& model);

}  // namespace cntk
