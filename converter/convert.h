#pragma once

#include <climits>

#include "converter/artifact.h"
#include "converter/samples.h"

namespace cntk::converter {

constexpr int64_t kOldestOpset = 17;
constexpr int64_t kNewestOpset = 23;

/// For weights with a scale for each block of neighbours, which need no calibration.
struct BlockSettings {
  int64_t bits = 4;
  int64_t size = 32;
  /// As MatMulNBits has it: 4 lets a runtime round the operand to int8, and 0 keeps it in float32.
  int64_t accuracy_level = 4;
};

struct Settings {
  enum class Format : uint8_t { native, onnx, plan, cntk } format = Format::native;
  std::vector<std::string> nodes;  ///< if any, the model is cut down to these
  std::optional<DType> precision;
  std::optional<BlockSettings> blocks;  ///< only with int8, which then stands for int4 too
  /// Typical inputs, which show the layers that must keep their precision.
  std::optional<DataSet> samples;
  bool calibrates = false;  ///< the samples were given for that; for int8, they also give the ranges of operands
  /// For int8: see quantized(). By default it is what suits this processor.
  std::optional<bool> reduces_range;
  std::optional<double> tolerance;  ///< in place of the precision's own
  std::optional<int64_t> opset;     ///< without one, an ONNX source keeps its own, and any other gets the oldest
  std::string device = "cpu";       ///< that a plan is compiled for
  /// A larger ONNX file keeps its weights in a second one.
  size_t size_limit = INT_MAX;
  std::vector<std::string> plugins;  ///< those that the source has been given

  /// The outputs to ask the result for. Standard ONNX has just those that are wanted, and perhaps their lengths.
  std::vector<std::string> result_outputs() const {
    return format == Format::onnx || precision == DType::i8 ? std::vector<std::string>{} : nodes;
  }
};

/// Whether the result is a copy of an ONNX source, perhaps with edits, in which its inner values have their names.
bool keeps_names(const ModelSource& source, const Settings& settings);

/// `data_name` is what that second file will be called.
Artifact convert(const ModelSource& source, const Settings& settings, const std::string& data_name);

}  // namespace cntk::converter
