#pragma once

#include "data/formats/numpy_files.h"
#include "data/formats/reader.h"

namespace cntk::data {

/// What these streams need of an .npz.
Arrays read_arrays(const std::string& path, const std::vector<StreamRequest>& requests);

/// The array for a stream. Fails with the names that there are, or if the stream's integers can't hold its numbers.
const Tensor& array_for(const Arrays& arrays, const StreamRequest& request);

/// Serves arrays as sequences. Each is [batch, sample...] or [batch, time, sample...], and a sample may be flat.
/// Where `<name>_lengths` is among them, sequences are padded at the end.
std::unique_ptr<Reader> open_arrays(const Arrays& arrays, std::vector<StreamRequest> requests, Shard shard);

}  // namespace cntk::data
