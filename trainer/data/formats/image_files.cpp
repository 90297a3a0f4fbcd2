#include "data/formats/image_files.h"

#include <zip.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/file_system.h"
#include "base/text.h"
#include "data/formats/image.h"
#include "data/formats/lines.h"

namespace cntk::data {
namespace {

struct FolderSearch {
  void add_folder(const std::string& folder, const std::string& name) {
    // A link may lead back to a folder that it is in.
    if (std::ranges::any_of(above, [&](const std::string& outer) { return is_same_file(outer, folder); })) return;
    const auto entries = list_folder(folder);
    if (!entries) fail("{}: can't be read: {}", folder, last_system_error());
    above.push_back(folder);
    for (const FolderEntry& entry : *entries) add(entry, join_paths(folder, entry.name), join_paths(name, entry.name));
    above.pop_back();
  }

  void add(const FolderEntry& entry, const std::string& path, const std::string& name) {
    const bool is_hidden = entry.name.starts_with('.');
    if (entry.kind == FileKind::folder) return is_hidden ? passed_over.push_back(name) : add_folder(path, name);
    const bool is_picture =
        (!is_hidden && has_image_extension(name) && entry.kind != FileKind::other) || begins_as_image(path);
    // File managers leave hidden files with the names of images.
    if (is_picture || !is_hidden) (is_picture && !is_hidden ? pictures : passed_over).push_back(name);
  }

  std::vector<std::string> above, pictures, passed_over;
};

}  // namespace

bool begins_as_image(const std::string& path) {
  if (!is_regular_file(path)) return false;
  std::array<char, 32> first{};
  const OpenFile file = open_file(path);
  return file && is_image({first.data(), std::fread(first.data(), 1, first.size(), file.get())});
}

bool has_image_extension(std::string_view path) {
  constexpr std::array kExtensions{".jpg", ".jpeg", ".jpe",  ".jfif", ".png", ".bmp", ".dib",
                                   ".tif", ".tiff", ".webp", ".pbm",  ".pgm", ".ppm", ".pnm",
                                   ".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl"};
  return std::ranges::count(kExtensions, extension_of(path)) != 0;
}

std::vector<std::string_view> map_fields(std::string_view line) {
  std::vector<std::string_view> fields;
  const auto add = [&](std::string_view field) {
    field = trimmed(field);
    if (field.size() > 1 && field.starts_with('"') && field.ends_with('"')) field = field.substr(1, field.size() - 2);
    if (!field.empty()) fields.push_back(field);
  };
  for (const std::string_view field : words_of(line, "\t")) add(field);
  line = trimmed(line);
  const size_t gap = line.find_last_of(" ,;");
  if (fields.size() != 1 || gap == std::string_view::npos || has_image_extension(fields[0])) return fields;
  if (!has_image_extension(trimmed(line.substr(0, gap))) || line[gap] != ' ')
    fail("expected a path and a label, with tabs between them; found {}", quote(line));
  return {trimmed(line.substr(0, gap)), line.substr(gap + 1)};
}

std::vector<std::string> images_under(const std::string& folder, const Warn& warn) {
  FolderSearch search;
  search.add_folder(folder, {});
  if (const size_t count = search.passed_over.size(); count > 0 && !search.pictures.empty()) {
    warn(format("{}: passing over {}{}, as hidden or not a picture", folder, quote(search.passed_over[0]),
                count > 1 ? format(" and {} more", count - 1) : ""));
  }
  return std::move(search.pictures);
}

void ImageFiles::read(const std::string& listed, const std::function<void(std::string_view)>& use) {
  const size_t at = std::min(listed.find("@/"), listed.find("@\\"));
  const std::string path = paths_.find(listed.substr(0, at));
  if (at == std::string::npos) {
    const MappedFile file(path);
    return with_context(path, [&] { use(file.bytes()); });
  }
  std::string member = listed.substr(at + 2);
  std::ranges::replace(member, '\\', '/');
  const std::string bytes = read_member(path, member);
  with_context(listed, [&] { use(bytes); });
}

std::string ImageFiles::read_member(const std::string& path, const std::string& member) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<zip_t>& held = archives_[path];
  if (!held) {
    int code = 0;
    zip_t* opened = zip_open(system_path(path).c_str(), ZIP_RDONLY, &code);
    if (opened == nullptr)
      fail("{}: can't be opened: {}", path, code == ZIP_ER_NOENT ? "there is no such file" : "it is not a zip archive");
    held.reset(opened, zip_discard);
  }
  zip_t* archive = held.get();
  zip_stat_t status;
  if (zip_stat(archive, member.c_str(), 0, &status) != 0) fail("{} has no member {}", path, quote(member));
  if (status.size > INT32_MAX) refuse("{}: {} is too large for an image", path, quote(member));
  std::string bytes(status.size, '\0');
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, status.index, 0), zip_fclose);
  if (!file || zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    fail("{}: {} can't be read: {}", path, quote(member), file ? zip_file_strerror(file.get()) : zip_strerror(archive));
  return bytes;
}

}  // namespace cntk::data
