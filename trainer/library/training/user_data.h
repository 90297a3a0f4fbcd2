#pragma once

#include "feeding/source.h"
#include "training/minibatch_source.h"

namespace cntk::library {

/// It checks each chunk against the streams.
feeding::Source source_of(const MinibatchSource::UserData& data);

}  // namespace cntk::library
