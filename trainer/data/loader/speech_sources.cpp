// HTK features, listed in script files, and their labels.

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/text.h"
#include "data/formats/lines.h"
#include "data/formats/paths.h"
#include "data/loader/batches.h"
#include "data/loader/htk_file.h"
#include "data/loader/mlf.h"
#include "data/loader/source.h"

namespace cntk::loader {
namespace {

constexpr int64_t kFramesInChunk = 20'000;
/// Eleven hours of speech.
constexpr int64_t kWindow = 200;

struct FeatureOptions {
  std::string script;
  std::string prefix;
  /// The frames on either side. Without any, the size of a sample decides.
  int64_t before = 0;
  int64_t after = 0;
};

/// A line of a script: `[name=]path[[first,last]]`.
struct Entry {
  std::string key;
  std::string path;
  int64_t line = 0;
  int64_t begin = 0;
  int64_t end = -1;  // for the whole file
};

Entry parse_entry(std::string_view line) {
  Entry entry;
  if (const size_t bracket = line.rfind('['); line.ends_with(']') && bracket != std::string_view::npos) {
    const char* const close = &line.back();
    const char* const comma = std::from_chars(&line[bracket + 1], close, entry.begin).ptr;
    if (*comma != ',' || std::from_chars(comma + 1, close, entry.end).ptr != close || entry.begin < 0 ||
        entry.end < entry.begin || entry.end >= INT32_MAX) {
      fail("expected a range of frames such as [0,99], found {}", quote(line.substr(bracket)));
    }
    ++entry.end;
    line = line.substr(0, bracket);
  }
  const size_t equals = line.find('=');
  entry.key = utterance_key(line.substr(0, equals));
  entry.path = line.substr(equals == std::string_view::npos ? 0 : equals + 1);
  return entry;
}

class FeatureChunk final : public Chunk {
 public:
  struct Utterance {
    std::string key;
    std::vector<float> values;
    int64_t width;
    int64_t before;
  };

  explicit FeatureChunk(std::vector<Utterance> utterances) : utterances_(std::move(utterances)) {}

  size_t size() const override { return utterances_.size(); }
  std::string key(size_t sequence) const override { return utterances_[sequence].key; }
  int64_t length(size_t sequence, size_t /*stream*/) const override {
    return std::ssize(utterances_[sequence].values) / utterances_[sequence].width;
  }

  /// Beyond the utterance, its first or last frame stands in.
  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const auto& [key, values, width, before] = utterances_[piece.sequence];
    const int64_t last = length(piece.sequence, stream) - 1;
    const int64_t count = element_count(to.sample) / width;
    for (int64_t first = piece.begin - before; first < piece.end - before; ++first) {
      const int64_t run = first >= 0 && first + count - 1 <= last ? count : 1;
      for (int64_t frame = first; frame < first + count; frame += run)
        append(to, std::span(values).subspan(std::clamp<int64_t>(frame, 0, last) * width, run * width));
    }
    end_sequence(to, piece.end - piece.begin);
  }

 private:
  std::vector<Utterance> utterances_;
};

class Features final : public Deserializer {
 public:
  Features(FeatureOptions options, Opening opening)
      : Deserializer(options.script, std::move(opening.streams)),
        options_(std::move(options)),
        paths_(name(), opening.warn) {
    // A guess, so that no file need be opened until its chunk is read.
    constexpr int64_t kUsualFrames = 500;
    data::Lines lines(name());
    int64_t frames = kFramesInChunk;
    while (const auto line = lines.next()) {
      if (data::trimmed(*line).empty()) continue;
      Entry entry = lines.located([&] { return parse_entry(data::trimmed(*line)); });
      entry.line = lines.number();
      if (frames >= kFramesInChunk) {
        starts_.push_back(entries_.size());
        frames = 0;
      }
      frames += entry.end < 0 ? kUsualFrames : entry.end - entry.begin;
      by_key_.emplace(entry.key, entries_.size());
      entries_.push_back(std::move(entry));
    }
    if (entries_.empty()) fail("{}: the file is empty: it lists no utterances", name());
    starts_.push_back(entries_.size());
  }

  size_t chunk_count() const override { return starts_.size() - 1; }

  ChunkPtr read(size_t chunk) override {
    std::vector<const Entry*> wanted;
    for (size_t i = starts_[chunk]; i < starts_[chunk + 1]; ++i) wanted.push_back(&entries_[i]);
    return load(wanted);
  }

  ChunkPtr read_keys(const std::vector<std::string>& keys) override {
    std::vector<const Entry*> wanted;
    for (const std::string& key : keys) {
      if (const auto found = by_key_.find(key); found != by_key_.end()) wanted.push_back(&entries_[found->second]);
    }
    std::ranges::sort(wanted);
    wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
    return load(wanted);
  }

 private:
  /// How many frames come before the sample's own.
  int64_t context_before(const HtkFile& file) const {
    const int64_t size = streams()[0].size();
    const int64_t count = size / file.width();
    const int64_t given = options_.before + options_.after + 1;
    if (size % file.width() != 0 || (given > 1 ? count != given : count % 2 == 0)) {
      fail("{}: a frame has {} values, so {} of them can't make a sample of {}", file.path(), file.width(),
           given > 1 ? std::to_string(given) : "an odd number", size);
    }
    return given > 1 ? options_.before : count / 2;
  }

  ChunkPtr load(std::span<const Entry* const> entries) const {
    std::vector<FeatureChunk::Utterance> utterances;
    std::optional<HtkFile> file;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Entry& entry = *entries[i];
      with_context(format("{}:{}", name(), entry.line), [&] {
        if (!file || entry.path != entries[i - 1]->path) file.emplace(paths_.find(options_.prefix + entry.path));
        std::vector<float> values = file->read(entry.begin, entry.end < 0 ? file->frames() : entry.end);
        if (values.empty()) fail("{}: it has no frames", file->path());
        utterances.push_back({entry.key, std::move(values), file->width(), context_before(*file)});
      });
    }
    return std::make_shared<FeatureChunk>(std::move(utterances));
  }

  FeatureOptions options_;
  data::ListedPaths paths_;
  std::vector<Entry> entries_;
  std::vector<size_t> starts_;  // of each chunk, and the end
  std::unordered_map<std::string, size_t> by_key_;
};

Source feature_source(const Config& input) {
  FeatureOptions options{input.at("scpFile").path(), portable_path(input.text("prefixPathInSCP", ""))};
  if (!options.prefix.empty()) options.prefix += '/';
  if (const auto window = input.find("contextWindow")) {
    const Ints sizes = window->integers();
    if (sizes.size() > 2 || std::ranges::min(sizes) < 0 || std::ranges::max(sizes) > INT16_MAX ||
        (sizes.size() == 1 && sizes[0] % 2 == 0))
      window->reject("expected an odd number of frames, or before:after");
    options.before = sizes.size() == 1 ? sizes[0] / 2 : sizes[0];
    options.after = sizes.size() == 1 ? sizes[0] / 2 : sizes[1];
  }
  if (const auto type = input.find_here("type")) type->choice({"real"});
  StreamSettings stream = sized_stream_of(input, {"dim"});
  stream.size *= options.before + options.after + 1;
  return {.streams = {stream},
          .open = [options](Opening opening) { return std::make_unique<Features>(options, std::move(opening)); },
          .window = kWindow,
          .length = input.flag("expandToUtterance", false) ? JoinPart::Length::expands : JoinPart::Length::same};
}

std::vector<std::string> paths_listed_in(const std::string& list, const Warn& warn) {
  const data::ListedPaths listed(list, warn);
  std::vector<std::string> paths;
  data::Lines lines(list);
  while (const auto line = lines.next()) {
    if (!data::trimmed(*line).empty()) paths.push_back(listed.find(data::trimmed(*line)));
  }
  if (paths.empty()) fail("{}: the file is empty", list);
  return paths;
}

Source label_source(const Config& input) {
  for (const char* key : {"labelType", "type"}) {
    if (const auto type = input.find_here(key)) type->choice({"category"});
  }
  MlfOptions options{.state_list = portable_path(input.text("labelMappingFile", "")),
                     .marks_boundaries = input.flag("phoneBoundaries", false)};
  const auto list = input.find_here("mlfFileList");
  for (const Setting& path : list ? list->list() : std::vector{input.at("mlfFile")})
    options.paths.push_back(path.path());
  StreamSettings stream = sized_stream_of(input, {"labelDim", "dim"});
  stream.is_sparse = true;
  const auto open = [options, is_listed = list && options.paths.size() == 1](Opening opening) {
    MlfOptions own = options;
    if (is_listed) own.paths = paths_listed_in(options.paths[0], opening.warn);
    return open_mlf(own, std::move(opening.streams));
  };
  return {.streams = {stream}, .open = open, .length = JoinPart::Length::same};
}

}  // namespace

Sources htk_reader_sources(const Config& section) {
  for (const Config& lattices : sections_with(section, {"denlatTocFile", "phoneFile"}))
    refuse("{}", lattices.place().describe("this release does not read lattices or HMMs, for sequence training"));
  Sources sources;
  for (const Config& input : sections_with(section, {"scpFile"})) sources.push_back(feature_source(input));
  if (sources.empty()) fail("{}", section.place().describe("the reader needs a section with an scpFile"));
  for (const Config& input : sections_with(section, {"mlfFile", "mlfFileList"})) sources.push_back(label_source(input));
  accept_hints(section, {"useMersenneTwisterRand", "pageFilePath"});
  return sources;
}

Sources htk_sources(const Config& section) {
  section.at("input");
  Sources sources;
  for (const Config& input : input_sections(section))
    sources.push_back(input.find_here("scpFile") ? feature_source(input) : label_source(input));
  return sources;
}

}  // namespace cntk::loader
