#pragma once

#include <map>
#include <mutex>

#include "data/formats/paths.h"
#include "data/formats/reader.h"

struct zip;  // NOLINT(readability-identifier-naming): libzip's name

namespace cntk::data {

/// Whether the name is that of a picture, even of a kind that we can't decode.
bool has_image_extension(std::string_view path);
/// Whether it is a regular file with the first bytes of a kind that we can.
bool begins_as_image(const std::string& path);

/// The fields of a line of an image map, without the quotes that a spreadsheet puts round some. Tabs separate them; a
/// hand-written line may have a space between its path and its label.
std::vector<std::string_view> map_fields(std::string_view line);

/// The pictures in a folder, at every depth and through links, in order of their paths from it. A file is one by its
/// name or by its first bytes. `warn` hears of what is passed over.
std::vector<std::string> images_under(const std::string& folder, const Warn& warn);

/// The files that an image map names: by a path, or as `archive.zip@/member`. Any thread may read.
class ImageFiles {
 public:
  ImageFiles(const std::string& map, const Warn& warn) : paths_(map, warn) {}

  /// Calls `use` with the bytes, and names the file in any error.
  void read(const std::string& listed, const std::function<void(std::string_view)>& use);

 private:
  std::string read_member(const std::string& path, const std::string& member);

  ListedPaths paths_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<zip>> archives_;
};

}  // namespace cntk::data
