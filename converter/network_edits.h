#pragma once

#include "formats/cntk/network.h"

namespace cntk::converter {

/// The nodes behind `outputs`, each after those that it reads, except that a delay which closes a loop comes first.
std::vector<int> in_order(const Network& network, const std::vector<int>& outputs);

/// Those of a dense Input. In the row-major sample, -1 is an open size. A symbol is one too, and the attribute
/// "named_sizes" keeps its name, so that sizes of one name are known to be equal. It also keeps a size of 0.
Attributes input_attributes(DType dtype, const Shape& sample, bool has_batch);

/// Only what `outputs` need, with them as the model's outputs.
Network cut(const Network& network, const std::vector<int>& outputs);

/// float32 widens or narrows everything. float16 does that, and then halves the weights of products and look-ups.
void set_precision(Network& network, DType precision, std::vector<std::string>& notes);

}  // namespace cntk::converter
