#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cntk::v2 {

/// By their numbers in the file.
// clang-format off
constexpr auto kOperations = std::to_array<std::string_view>({
    "Negate", "Sigmoid", "Tanh", "ReLU", "Exp", "Log", "Sqrt", "Floor", "Abs", "Reciprocal",
    "Softmax", "Hardmax", "TransposeAxes", "Where", "Slice", "Dropout", "Reshape", "Pooling", "SumAll", "Plus",
    "Minus", "ElementTimes", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "PackedIndex",
    "GatherPacked", "ScatterPacked", "Times", "TransposeTimes", "Convolution", "SquaredError",
    "CrossEntropyWithSoftmax", "ClassificationError", "PastValue", "FutureValue", "ReduceElements",
    "BatchNormalization", "Clip", "Select", "Splice", "Combine", "RandomSample", "RandomSampleInclusionFrequency",
    "ROIPooling", "Logistic", "OptimizedRNNStack", "ReconcileDynamicAxis", "LogSoftmax", "LogPlus", "CosDistance",
    "Sin", "Cos", "Pass", "Block", "Unpooling", "LambdaRank", "NDCG", "EditDistanceError", "NoOp", "LabelsToGraph",
    "StopGradient", "ELU", "ForwardBackward", "CosDistanceWithNegativeSamples", "OneHot", "Pow", "ToSequence",
    "ToSequenceLike", "UnpackSequence", "Assign", "Gather", "StableSigmoid", "RandomDistribution", "Sinh", "Cosh",
    "UnpackBatch", "ToBatch", "Asin", "Acos", "Pad", "Crop", "Atanh", "Asinh", "TopK", "Squeeze", "ConstantOp",
    "LatticeSequenceWithSoftmax", "Cast", "EyeLikeOp", "CustomProxyOp", "StraightThrough", "Tan", "Atan",
    "ConvolutionSequenceShape"});
// clang-format on

/// Of a variable.
enum class Kind : uint8_t { input, output, parameter, constant, placeholder };

}  // namespace cntk::v2
