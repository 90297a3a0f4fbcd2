#pragma once

#include "converter/convert.h"
#include "converter/onnx_file.h"

namespace cntk::converter {

/// Gives a standard ONNX model, which was made from the source, the precision that the settings ask for. Layers keep
/// float32 if they decide a size, or if the samples show that they would cost too much.
void change_precision(onnx::Model& model, const ModelSource& source, const Settings& settings,
                      std::vector<std::string>& notes);

}  // namespace cntk::converter
