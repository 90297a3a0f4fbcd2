#pragma once

#include <string>
#include <vector>

namespace cntk::data {

/// The numbers of the matrix `name`, or else of the first, in one of OpenCV's XML files.
std::vector<double> read_opencv_matrix(const std::string& path, const std::string& name = "");

}  // namespace cntk::data
