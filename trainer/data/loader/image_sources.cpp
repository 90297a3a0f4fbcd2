// Images that a map file lists: as paths, as members of zip archives, or in base64.

#include <absl/strings/escaping.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/formats/image_files.h"
#include "data/loader/augmentation.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

constexpr int kViews = 10;

struct Entry {
  std::string key;
  std::string image;  // its path, or its bytes in base64
  int64_t label = 0;
};

/// What all the chunks of a map share.
struct ImageMap {
  ImageMap(const TextFile& file, bool holds_base64, int64_t class_count, data::ImagePipeline transforms,
           const Warn& warn)
      : path(file.path),
        is_base64(holds_base64),
        classes(class_count),
        pipeline(std::move(transforms)),
        tolerance(std::make_shared<Tolerance>(file.most_errors, warn)),
        files(path, warn) {}

  /// `[key TAB] path TAB label`, or `[key TAB] label TAB base64`.
  Entry parse(std::string_view line, int64_t number) const {
    const std::vector<std::string_view> fields = data::map_fields(line);
    if (fields.size() < 2 || fields.size() > 3) {
      fail("expected {}, perhaps after a key, with tabs between them; found {}",
           is_base64 ? "a label and an image" : "a path and a label", quote(line));
    }
    const std::string_view label = fields.end()[is_base64 ? -2 : -1];
    Entry entry{fields.size() == 3 ? std::string(fields[0]) : std::to_string(number - 1),
                std::string(fields.end()[is_base64 ? -1 : -2])};
    const double value = data::parse_number(label).value_or(-1);
    if (!(value >= 0 && value < static_cast<double>(classes)) || value != std::floor(value))
      fail("expected a label from 0 to {}, found {}", classes - 1, quote(label));
    entry.label = static_cast<int64_t>(value);
    return entry;
  }

  data::ImagePipeline::Sample decode(const Entry& entry, int view, uint64_t seed) {
    data::ImagePipeline::Sample sample;
    const auto apply = [&](std::string_view bytes) { sample = pipeline.apply(bytes, view, seed); };
    std::string bytes;
    if (is_base64 && !absl::Base64Unescape(entry.image, &bytes)) fail("this is not base64");
    is_base64 ? apply(bytes) : files.read(entry.image, apply);
    return sample;
  }

  void add_image(const Entry& entry, int view, uint64_t seed, data::StreamData& to) {
    const auto [shape, values] = decode(entry, view, seed);
    // Among images that nothing scales, one may lie on its side.
    const bool is_turned =
        pipeline.size() < 0 && pipeline.is_planar && to.sample.size() == shape.size() && to.sample != shape;
    if (std::ssize(values) != element_count(to.sample) || is_turned) {
      const size_t rows = pipeline.is_planar ? 1 : 0;
      fail("{}the image is {} x {} x {}, but a sample has {} values, as {}; add a Scale transform",
           is_base64 ? "" : entry.image + ": ", shape[rows + 1], shape[rows], pipeline.channels,
           element_count(to.sample), to_string(to.sample));
    }
    append(to, values);
  }

  Ints shape_of_first() {
    data::Lines lines(path);
    while (const auto line = lines.next()) {
      if (!data::trimmed(*line).empty())
        return lines.located([&] { return decode(parse(*line, lines.number()), 0, 0).shape; });
    }
    fail("{}: the file is empty: it holds no samples", path);
  }

  std::string path;
  bool is_base64;
  int64_t classes;
  data::ImagePipeline pipeline;
  std::shared_ptr<Tolerance> tolerance;
  data::ImageFiles files;
};

class ImageChunk final : public Chunk {
 public:
  ImageChunk(std::shared_ptr<ImageMap> map, data::Lines& lines, const Skip& skip)
      : map_(std::move(map)), views_(map_->pipeline.has_ten_views ? kViews : 1) {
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
  if (section.flag("grayscale", false)) augmentation.shaping.channels = 1;
  augmentation.shaping.has_ten_views |= section.flag("multiViewCrop", false);
  StreamSettings classes = sized_stream_of(labels, {"labelDim"});
  classes.is_sparse = true;
  const TextFile file(section);
  const auto open = [=](Opening opening) {
    const auto map = std::make_shared<ImageMap>(file, is_base64, classes.size, augmentation.load(), opening.warn);
    const auto parse = [map](data::Lines lines, const Skip& skip) {
      return std::make_shared<ImageChunk>(map, lines, skip);
    };
    return file.open({.parse = parse, .numbers_lines = true, .decodes_late = true}, std::move(opening), map->tolerance);
  };
  // CNTK made a chunk of each listed image, so that any window shuffled them all.
  Source source{.streams = {{.name = features.name(), .size = augmentation.shaping.size()}, classes},
                .open = open,
                .window = file.window(),
                .takes_window = is_base64};
  if (augmentation.shaping.size() >= 0) return {source};
  source.read_streams = [=, name = features.name()] {
    ImageMap map(file, is_base64, classes.size, augmentation.shaping,
                 [](const std::string& /*said when it is read*/) {});
    return std::vector<StreamSettings>{{.name = name, .shape = map.shape_of_first()}};
  };
  return {source};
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
  if (!layout || layout->choice({"nchw", "cudnn", "nhwc", "legacy"}) < 2) augmentation.shaping.is_planar = true;
  return sources_of(section, features, only_section(section, "labelDim"), augmentation, false);
}

Sources image_sources(const Config& section) { return deserializer_sources(section, false); }

Sources base64_sources(const Config& section) { return deserializer_sources(section, true); }

}  // namespace cntk::loader
