#pragma once

#include "data/loader/source.h"
#include "training/minibatch_source.h"

namespace cntk::functions {

/// It checks each chunk against the streams.
loader::Source source_of(const MinibatchSource::UserData& data);

}  // namespace cntk::functions
