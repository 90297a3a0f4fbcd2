#include "data/formats/images.h"

#include <algorithm>

#include "base/file.h"
#include "base/file_system.h"
#include "base/thread_pool.h"
#include "data/formats/image_files.h"
#include "data/formats/integers.h"

namespace cntk::data {
namespace {

using UseBytes = std::function<void(std::string_view)>;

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
  std::function<void(const Entry&, const UseBytes&)> read;
  std::function<double()> progress;
};

class ImageReader final : public Reader {
 public:
  ImageReader(Listing listing, ImageReading reading)
      : listing_(std::move(listing)), reading_(std::move(reading)), pool_(reading_.threads) {
    if (reading_.requests.size() > 1 && !reading_.requests[1].is_label)
      fail("{}: images can feed one input, but the outputs need more", listing_.name);
    reading_.requests[0].sample = reading_.transform.sample;
  }

  Batch read(const BatchLimit& limit) override {
    const int64_t size = reading_.requests[0].size();
    const int64_t wanted = size < 0 ? 1 : std::min({limit.sequences, limit.rows, limit.values / size + 1});
    Batch batch(reading_.requests);
    while (batch.size() == 0) {
      const std::vector<Entry> entries = next_entries(wanted);
      if (!entries.empty()) add_all(entries, batch);
      // The fault is then hardly that of a few files.
      constexpr size_t kMostBrokenAtFirst = 16;
      if (!has_decoded_ && !unreported_.empty() && (entries.empty() || unreported_.size() >= kMostBrokenAtFirst))
        throw unreported_[0];
      if (entries.empty()) break;
    }
    for (const Error& error : std::exchange(unreported_, {})) reading_.warn(format("{}; it is left out", error.what()));
    return batch;
  }

  double progress() const override { return listing_.progress(); }
  int64_t left_out() const override { return broken_; }

 private:
  std::vector<Entry> next_entries(int64_t wanted) {
    std::vector<Entry> entries;
    while (std::ssize(entries) < wanted) {
      std::optional<Entry> entry = listing_.next();
      if (!entry) break;
      if (reading_.shard.holds(count_++)) entries.push_back(std::move(*entry));
    }
    if (count_ == 0) fail("{}: it is empty: there are no images", listing_.name);
    return entries;
  }

  void add_all(const std::vector<Entry>& entries, Batch& batch) {
    constexpr int64_t kWorthAThread = 1 << 20;
    std::vector<std::variant<Tensor, Error>> results(entries.size());
    pool_.for_ranges(std::ssize(entries), kWorthAThread, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        try {
          listing_.read(entries[i], [&](std::string_view bytes) { results[i] = reading_.transform.apply(bytes); });
        } catch (Error& error) {
          if (entries[i].line != 0) error.add_context(place_of(entries[i]));
          results[i] = error;
        }
      }
    });
    for (size_t i = 0; i < entries.size(); ++i) {
      if (const auto* error = std::get_if<Error>(&results[i])) {
        unreported_.push_back(*error);
        ++broken_;
      } else {
        add(batch, entries[i], std::get<Tensor>(results[i]));
      }
    }
  }

  std::string place_of(const Entry& entry) const {
    return entry.line == 0 ? entry.path : cntk::format("{}:{}", listing_.name, entry.line);
  }

  void add(Batch& batch, const Entry& entry, const Tensor& sample) {
    has_decoded_ = true;
    if (const DType dtype = reading_.requests[0].dtype; !is_real(dtype)) {
      with_context(place_of(entry), [&] {
        for (const float value : std::span(sample.data<float>(), sample.size())) check_integer(value, dtype);
      });
    }
    batch.ids.push_back(entry.id);
    batch.lines.push_back(entry.line);
    batch.streams[0].sample = sample.extents();
    std::visit(
        [&](auto& values) { values.insert(values.end(), sample.data<float>(), sample.data<float>() + sample.size()); },
        batch.streams[0].values);
    for (StreamData& stream : batch.streams) stream.sequence_starts.push_back(stream.rows() + 1);
    if (batch.streams.size() > 1)
      with_context(place_of(entry), [&] { batch.streams[1].add_class(reading_.requests[1].class_of(entry.label)); });
  }

  Listing listing_;
  ImageReading reading_;
  ThreadPool pool_;
  int64_t count_ = 0;
  int64_t broken_ = 0;
  bool has_decoded_ = false;
  std::vector<Error> unreported_;
};

Entry parse_entry(std::string_view line, int64_t number) {
  const std::vector<std::string_view> fields = map_fields(line);
  if (fields.empty() || fields.size() > 3)
    fail("expected a path and a label, perhaps after a key, but found {} fields", fields.size());
  return {std::string(fields[0]), std::string(fields[fields.size() == 3 ? 1 : 0]),
          std::string(fields.size() > 1 ? fields.back() : ""), number};
}

}  // namespace

std::unique_ptr<Reader> open_images(const std::string& path, ImageReading reading) {
  const bool has_many = is_folder(path);
  const std::string folder = has_many ? path : parent_of(path);
  const auto names = std::make_shared<const std::vector<std::string>>(
      has_many ? images_under(path, reading.warn) : std::vector<std::string>{file_name_of(path)});
  const auto position = std::make_shared<size_t>(0);
  const auto next = [=]() -> std::optional<Entry> {
    if (*position == names->size()) return std::nullopt;
    const std::string& name = (*names)[(*position)++];
    const std::string file = join_paths(folder, name);
    return Entry{name, file, file_name_of(parent_of(file))};
  };
  const auto read = [](const Entry& entry, const UseBytes& use) {
    const MappedFile file(entry.path);
    with_context(entry.path, [&] { use(file.bytes()); });
  };
  const auto progress = [=] { return static_cast<double>(*position) / static_cast<double>(names->size()); };
  return std::make_unique<ImageReader>(Listing{path, next, read, progress}, std::move(reading));
}

std::unique_ptr<Reader> open_image_map(Lines lines, ImageReading reading) {
  const auto map = std::make_shared<Lines>(std::move(lines));
  const auto next = [map]() -> std::optional<Entry> {
    while (const auto line = map->next()) {
      if (!trimmed(*line).empty()) return map->located([&] { return parse_entry(*line, map->number()); });
    }
    return std::nullopt;
  };
  const auto read = [files = std::make_shared<ImageFiles>(map->name(), reading.warn)](
                        const Entry& entry, const UseBytes& use) { files->read(entry.path, use); };
  return std::make_unique<ImageReader>(Listing{map->name(), next, read, [map] { return map->progress(); }},
                                       std::move(reading));
}

}  // namespace cntk::data
