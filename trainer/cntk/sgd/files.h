#pragma once

#include <string>

namespace cntk::sgd {

bool file_exists(const std::string& path);
bool is_same_file(const std::string& a, const std::string& b);
/// It need not exist.
void remove_file(const std::string& path);

}  // namespace cntk::sgd
