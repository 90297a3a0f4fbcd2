#pragma once

#include <string>
#include <string_view>

namespace cntk::loop {

bool file_exists(const std::string& path);
bool is_same_file(const std::string& a, const std::string& b);
/// It need not exist.
void remove_file(const std::string& path);
/// Makes the folders on the way to a file.
void make_folders_for(const std::string& path);
/// Atomically, making its folders.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace cntk::loop
