#pragma once

#include <map>

#include "formats/read.h"

namespace cntk {

/// The program that made a model: what an ONNX file says, or "CNTK" for a network of CNTK's.
std::string producer_of(const ModelSource& source);

/// In ONNX's metadata, what comes before an input's name in the key of its headings.
constexpr std::string_view kHeadingsKey = "cntk.headings.";

/// The headings of the columns that fed each input in training, a line each, by the name that the input is shown with.
std::map<std::string, std::string> headings_of(const ModelSource& source);

}  // namespace cntk
