// Images that a map file lists: as paths, as members of zip archives, or in base64.

#include <absl/strings/escaping.h>
#include <zip.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/image_map.h"
#include "data/formats/paths.h"
#include "data/loader/augmentation.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

constexpr int kViews = 10;

/// Zip archives, opened as they are needed.
class Archives {
 public:
  std::string read(const std::string& path, const std::string& member) {
    const std::scoped_lock lock(mutex_);
    zip_t* archive = open(path);
    zip_stat_t status;
    if (zip_stat(archive, member.c_str(), 0, &status) != 0) fail("{} has no member {}", path, quote(member));
    if (status.size > INT32_MAX) refuse("{}: {} is too large for an image", path, quote(member));
    std::string bytes(status.size, '\0');
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, status.index, 0), zip_fclose);
    if (!file || zip_fread(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
      fail("{}: {} can't be read: {}", path, quote(member),
           file ? zip_file_strerror(file.get()) : zip_strerror(archive));
    return bytes;
  }

 private:
  zip_t* open(const std::string& path) {
    std::shared_ptr<zip_t>& archive = open_[path];
    if (archive) return archive.get();
    int code = 0;
    zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, &code);
    if (opened == nullptr)
      fail("{}: can't be opened: {}", path, code == ZIP_ER_NOENT ? "there is no such file" : "it is not a zip archive");
    archive.reset(opened, zip_discard);
    return opened;
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<zip_t>> open_;
};

struct Entry {
  std::string key;
  std::string image;  // its path, or its bytes in base64
  int64_t label = 0;
};

/// What all the chunks of a map share.
struct ImageMap {
  /// `[key TAB] path TAB label`, or `[key TAB] label TAB base64`.
  Entry parse(std::string_view line, int64_t number) const {
    const std::vector<std::string_view> fields = data::map_fields(line);
    if (fields.size() < 2 || fields.size() > 3) {
      fail("expected {}, perhaps after a key, with tabs between them; found {}",
           is_base64 ? "a label and an image" : "a path and a label", quote(line));
    }
    const std::string_view label = fields.end()[is_base64 ? -2 : -1];
    Entry entry{fields.size() == 3 ? std::string(fields[0]) : std::to_string(number - 1),
                std::string(fields.end()[is_base64 ? -1 : -2]), -1};
    if (std::from_chars(label.begin(), label.end(), entry.label).ptr != label.end() || entry.label < 0 ||
        entry.label >= classes)
      fail("expected a label from 0 to {}, found {}", classes - 1, quote(label));
    return entry;
  }

  void add_image(const Entry& entry, int view, uint64_t seed, data::StreamData& to) {
    if (is_base64) {
      std::string bytes;
      if (!absl::Base64Unescape(entry.image, &bytes)) fail("this is not base64");
      return augmentation.apply(bytes, view, seed, to);
    }
    const size_t at = std::min(entry.image.find("@/"), entry.image.find("@\\"));
    if (at == std::string::npos) {
      const std::string file = paths->find(entry.image);
      const MappedFile mapped(file);
      return with_context(file, [&] { augmentation.apply(mapped.bytes(), view, seed, to); });
    }
    const std::string bytes =
        archives->read(paths->find(entry.image.substr(0, at)), portable_path(entry.image.substr(at + 2)));
    with_context(entry.image, [&] { augmentation.apply(bytes, view, seed, to); });
  }

  std::string path;
  bool is_base64;
  int64_t classes;
  Augmentation augmentation;
  std::shared_ptr<Tolerance> tolerance;
  std::shared_ptr<Archives> archives;
  std::shared_ptr<data::ListedPaths> paths;
};

class ImageChunk final : public Chunk {
 public:
  ImageChunk(std::shared_ptr<ImageMap> map, data::Lines& lines, const Skip& skip)
      : map_(std::move(map)), views_(map_->augmentation.has_ten_views ? kViews : 1) {
    while (const auto line = lines.next()) {
      try {
        if (!data::trimmed(*line).empty())
          entries_.push_back(lines.located([&] { return map_->parse(*line, lines.number()); }));
      } catch (const Error& error) {
        skip(error);
      }
    }
  }

  size_t size() const override { return entries_.size() * views_; }
  std::string key(size_t sequence) const override { return entries_[sequence / views_].key; }
  int64_t length(size_t /*sequence*/, size_t /*stream*/) const override { return 1; }

  void copy(const Piece& piece, size_t /*stream*/, data::StreamData& to) const override {
    const Entry& entry = entries_[piece.sequence / views_];
    if (to.is_sparse()) {
      add_entry(to, entry.label);
      end_sparse_sample(to);
      return end_sequence(to, 1);
    }
    try {
      map_->add_image(entry, static_cast<int>(piece.sequence % views_), piece.seed, to);
      end_sequence(to, 1);
    } catch (Error& error) {
      error.add_context(format("{}: the image with the key {}", map_->path, quote(entry.key)));
      map_->tolerance->admit(error);
      throw LeftOut{};
    }
  }

 private:
  std::shared_ptr<ImageMap> map_;
  size_t views_;
  std::vector<Entry> entries_;
};

Config only_section(const Config& section, std::string_view key) {
  const std::vector<Config> found = sections_with(section, {key});
  if (found.size() != 1)
    fail("{}", section.place().describe(
                   format("images need one input with the key {}, but there are {}", key, found.size())));
  return found[0];
}

Sources sources_of(const Config& section, const Config& features, const Config& labels, Augmentation augmentation,
                   bool is_base64) {
  if (section.flag("grayscale", false)) augmentation.channels = 1;
  augmentation.has_ten_views |= section.flag("multiViewCrop", false);
  StreamSettings classes = sized_stream_of(labels, {"labelDim"});
  classes.is_sparse = true;
  const TextFile file(section);
  const auto open = [file, shared = ImageMap{file.path, is_base64, classes.size, augmentation}](Opening opening) {
    const auto map = std::make_shared<ImageMap>(shared);
    map->augmentation.load(opening.warn);
    map->tolerance = std::make_shared<Tolerance>(file.most_errors, opening.warn);
    map->paths = std::make_shared<data::ListedPaths>(file.path, opening.warn);
    map->archives = std::make_shared<Archives>();
    const auto parse = [map](data::Lines lines, const Skip& skip) {
      return std::make_shared<ImageChunk>(map, lines, skip);
    };
    return file.open({.parse = parse, .numbers_lines = true, .decodes_late = true}, std::move(opening), map->tolerance);
  };
  // CNTK made a chunk of each listed image, so that any window shuffled them all.
  return {{.streams = {{.name = features.name(), .size = augmentation.size()}, classes},
           .open = open,
           .window = file.window(),
           .takes_window = is_base64}};
}

Sources deserializer_sources(const Config& section, bool is_base64) {
  const Config inputs = section.at("input").section();
  const Config features = only_section(inputs, "transforms");
  Augmentation augmentation;
  for (const Setting& transform : features.at("transforms").list()) {
    if (!transform.text().empty()) augmentation.add(transform.section());
  }
  return sources_of(section, features, only_section(inputs, "labelDim"), augmentation, is_base64);
}

}  // namespace

Sources image_reader_sources(const Config& section) {
  const Config features = only_section(section, "width");
  Augmentation augmentation;
  augmentation.add_crop(features);
  augmentation.add_scale(features);
  augmentation.add_colour(features);
  augmentation.add_intensity(features);
  augmentation.add_mean(features);
  const auto layout = features.find("mbFormat");
  if (!layout || layout->choice({"nchw", "cudnn", "nhwc", "legacy"}) < 2) augmentation.add_transpose();
  return sources_of(section, features, only_section(section, "labelDim"), augmentation, false);
}

Sources image_sources(const Config& section) { return deserializer_sources(section, false); }

Sources base64_sources(const Config& section) { return deserializer_sources(section, true); }

}  // namespace cntk::loader
