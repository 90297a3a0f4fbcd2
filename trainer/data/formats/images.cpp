#include "data/formats/images.h"

#include <algorithm>
#include <filesystem>
#include <functional>

#include "base/text.h"
#include "base/thread_pool.h"
#include "data/formats/image_map.h"
#include "data/formats/image_transform.h"
#include "data/formats/paths.h"

namespace cntk::data {
namespace {

namespace fs = std::filesystem;

struct Entry {
  std::string id;
  std::string path;
  std::string label;
  int64_t line = 0;
};

/// Where the entries come from.
struct Listing {
  std::string name;
  std::function<std::optional<Entry>()> next;
  std::function<double()> progress;
};

class ImageReader final : public Reader {
 public:
  ImageReader(Listing listing, std::vector<StreamRequest> requests, Shard shard, ImageOptions options)
      : listing_(std::move(listing)),
        requests_(std::move(requests)),
        shard_(shard),
        options_(std::move(options)),
        transform_(requests_.at(0).sample, options_) {
    if (requests_.size() > 1 && !requests_[1].is_label)
      fail("{}: images can feed one input, but the outputs need more", listing_.name);
  }

  Batch read(const BatchLimit& limit) override {
    const int64_t size = requests_[0].size();
    const int64_t wanted = size < 0 ? 1 : std::min({limit.sequences, limit.rows, limit.values / size + 1});
    std::vector<Entry> entries;
    while (std::ssize(entries) < wanted) {
      std::optional<Entry> entry = listing_.next();
      if (!entry) break;
      if (shard_.holds(count_++)) entries.push_back(std::move(*entry));
    }
    if (count_ == 0) fail("{}: it is empty: there are no JPEG or PNG images", listing_.name);

    std::vector<Tensor> samples(entries.size());
    constexpr int64_t kWorthAThread = 1 << 20;
    pool_.for_ranges(std::ssize(entries), kWorthAThread, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto load = [&] { return transform_.load(entries[i].path); };
        samples[i] = entries[i].line == 0 ? load() : with_context(place_of(entries[i]), load);
      }
    });
    Batch batch(requests_);
    for (size_t i = 0; i < entries.size(); ++i) add(batch, entries[i], samples[i]);
    return batch;
  }

  double progress() const override { return listing_.progress(); }

 private:
  std::string place_of(const Entry& entry) const {
    return entry.line == 0 ? entry.path : cntk::format("{}:{}", listing_.name, entry.line);
  }

  void add(Batch& batch, const Entry& entry, const Tensor& sample) const {
    batch.ids.push_back(entry.id);
    batch.lines.push_back(entry.line);
    batch.streams[0].sample = sample.extents();
    std::visit(
        [&](auto& values) { values.insert(values.end(), sample.data<float>(), sample.data<float>() + sample.size()); },
        batch.streams[0].values);
    for (StreamData& stream : batch.streams) stream.sequence_starts.push_back(stream.rows() + 1);
    if (requests_.size() > 1)
      with_context(place_of(entry), [&] { batch.streams[1].add_class(requests_[1].class_of(entry.label)); });
  }

  Listing listing_;
  std::vector<StreamRequest> requests_;
  Shard shard_;
  ImageOptions options_;
  ImageTransform transform_;
  ThreadPool pool_{available_cores()};
  int64_t count_ = 0;
};

std::vector<fs::path> images_under(const fs::path& root) {
  if (!fs::is_directory(root)) return {root};
  std::vector<fs::path> paths;
  for (auto item = fs::recursive_directory_iterator(root); item != fs::recursive_directory_iterator(); ++item) {
    // File managers leave hidden files and folders with the names of images.
    if (item->path().filename().string().starts_with('.')) {
      item.disable_recursion_pending();
    } else if (has_image_extension(item->path().string()) && !item->is_directory()) {
      paths.push_back(item->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

Entry parse_entry(std::string_view line, const fs::path& folder) {
  const std::vector<std::string_view> fields = map_fields(line);
  if (fields.empty() || fields.size() > 3)
    fail("expected a path and a label, perhaps after a key, but found {} fields", fields.size());
  std::string path(fields[fields.size() == 3 ? 1 : 0]);
  std::ranges::replace(path, '\\', '/');
  // CNTK writes "..." for the folder of the map.
  if (path.starts_with(".../")) path.erase(0, 4);
  std::error_code ignored;
  return {std::string(fields[0]), fs::exists(folder / path, ignored) ? (folder / path).string() : path,
          std::string(fields.size() > 1 ? fields.back() : "")};
}

}  // namespace

bool has_image_extension(std::string_view path) {
  const std::string extension = extension_of(path);
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".bmp";
}

std::unique_ptr<Reader> open_images(const std::string& path, std::vector<StreamRequest> requests, Shard shard,
                                    ImageOptions options) {
  const auto paths = std::make_shared<const std::vector<fs::path>>(images_under(path));
  const auto position = std::make_shared<size_t>(0);
  const auto next = [=]() -> std::optional<Entry> {
    if (*position == paths->size()) return std::nullopt;
    const fs::path& image = (*paths)[(*position)++];
    return Entry{image == path ? image.filename() : image.lexically_relative(path), image,
                 image.parent_path().filename()};
  };
  const auto progress = [=] { return static_cast<double>(*position) / static_cast<double>(paths->size()); };
  return std::make_unique<ImageReader>(Listing{path, next, progress}, std::move(requests), shard, std::move(options));
}

std::unique_ptr<Reader> open_image_map(Lines lines, std::vector<StreamRequest> requests, Shard shard,
                                       ImageOptions options) {
  const auto map = std::make_shared<Lines>(std::move(lines));
  const auto next = [map]() -> std::optional<Entry> {
    while (const auto line = map->next()) {
      if (trimmed(*line).empty()) continue;
      Entry entry = map->located([&] { return parse_entry(*line, fs::path(map->name()).parent_path()); });
      entry.line = map->number();
      return entry;
    }
    return std::nullopt;
  };
  return std::make_unique<ImageReader>(Listing{map->name(), next, [map] { return map->progress(); }},
                                       std::move(requests), shard, std::move(options));
}

}  // namespace cntk::data
