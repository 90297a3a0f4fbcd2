#pragma once

#include <random>
#include <string>

namespace cntk::fuzz {

/// Changes a file as blind changes to its bytes seldom do: a field of a protobuf, with the lengths around it kept
/// right; a number in text; or a word of a binary file, to a value at some edge.
std::string mutated(const std::string& bytes, std::mt19937_64& random);

}  // namespace cntk::fuzz
