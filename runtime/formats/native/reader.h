#pragma once

#include <array>

#include "formats/read.h"

/// Our own format for CNTK's networks. schema/README.md defines it.
namespace cntk::native {

constexpr std::string_view kDomain = "ai.cntk";
/// Version 2 adds ONNX's nodes, and integers. A network without them is written in version 1.
constexpr int64_t kVersion = 2;

/// CNTK's operations that are exactly one of ONNX's, with that one's name.
constexpr auto kStandardOperations =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"Abs", "Abs"},
                                                                  {"ELU", "Elu"},
                                                                  {"Exp", "Exp"},
                                                                  {"Floor", "Floor"},
                                                                  {"Negate", "Neg"},
                                                                  {"NoOp", "Identity"},
                                                                  {"ReLU", "Relu"},
                                                                  {"Sigmoid", "Sigmoid"},
                                                                  {"Tanh", "Tanh"},
                                                                  {"Sin", "Sin"},
                                                                  {"Cos", "Cos"}});

Network read(const onnx::Model& file, const SideFiles& side_files);

}  // namespace cntk::native
