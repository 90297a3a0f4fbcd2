#pragma once

#include "data/loader/packer.h"
#include "data/loader/reader_settings.h"
#include "formats/cntk/network.h"
#include "sgd/machine.h"

/// Values of a network that are measured on data, rather than learned.
namespace cntk::sgd {

/// Turns each Mean and InvStdDev node into a constant, measured over a stretch of the data.
void precompute(Network& network, const loader::ReaderSettings& reader, const loader::Stretch& stretch,
                Machine& machine, Log& log);

/// For --check: gives them their shapes, without data.
void assume_precomputed(Network& network);

/// Measures the mean and variance of each batch normalisation behind `nodes` anew, over so many minibatches. They are
/// taken in order, so that each sees the new values of those before it.
void measure_batch_normalizations(Network& network, const std::vector<int>& nodes, const loader::ReaderSettings& reader,
                                  int64_t minibatch_size, int64_t minibatches, Machine& machine, Log& log);

}  // namespace cntk::sgd
