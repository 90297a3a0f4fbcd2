// Kaldi's tables of features and labels: archives, and scripts that point into them.

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/scratch.h"
#include "base/text.h"
#include "data/formats/lines.h"
#include "data/formats/paths.h"
#include "data/loader/kaldi_objects.h"
#include "data/loader/utterances.h"

namespace cntk::loader {
namespace {

/// Takes an object from the front of the bytes.
using Take = std::function<void(std::string_view& bytes)>;

FileBytes bytes_of(const std::string& path) {
  const MappedFile file(path);
  return {file.bytes(), file.owner()};
}

/// The objects of a table, by their keys.
class Table {
 public:
  /// The file is an archive or a script, or holds the name of one, such as `scp:feats.scp` or `ark:command |`.
  Table(const std::string& path, bool runs_commands, const Warn& warn) : name_(path), file_(bytes_of(path)) {
    const std::vector<std::string_view> first = data::words_of(first_line(), " \t");
    const std::string_view kinds = first.empty() ? "" : first[0].substr(0, first[0].find(':'));
    const std::vector<std::string_view> options = data::words_of(kinds, ",");
    is_script_ = std::ranges::count(options, "scp") != 0;
    if (!first.empty() && kinds != first[0] && (is_script_ || std::ranges::count(options, "ark") != 0)) {
      open(std::string(data::trimmed(first_line().substr(first_line().find(':') + 1))), runs_commands, warn);
    } else {
      is_script_ = first.size() > 1 && first[1][0] != '\0' && first[1][0] != '[' && !data::parse_number(first[1]);
    }
    paths_ = std::make_unique<data::ListedPaths>(name_, warn);
  }

  /// Fills `keys`. An archive has no index, so `skip` must take each of its objects.
  void index(const Take& skip) {
    std::string_view rest = text();
    for (std::string_view key; !(key = kaldi::take_key(rest)).empty();) {
      keys.emplace_back(key);
      places_.push_back(is_script_ ? data::trimmed(rest.substr(0, rest.find_first_of("\r\n"))) : rest);
      if (is_script_) rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
      if (!is_script_) with_context(place_of(keys.size() - 1), [&] { skip(rest); });
    }
    if (keys.empty()) fail("{}: it is empty: it lists no utterances", name_);
  }

  /// Calls `take` for each of these objects, in order. Any thread may call it.
  void read(std::span<const size_t> indices, const Take& take) const {
    std::optional<MappedFile> archive;
    std::string_view open_path;
    for (const size_t index : indices) {
      with_context(place_of(index), [&] {
        std::string_view bytes = places_[index];
        if (!is_script_) return take(bytes);
        const auto [path, offset] = split_place(bytes);
        if (!archive || path != open_path) archive.emplace(paths_->find(open_path = path));
        if (offset > archive->bytes().size()) fail("{} has only {} bytes", path, archive->bytes().size());
        take(bytes = archive->bytes().substr(offset));
      });
    }
  }

  const std::string& name() const { return name_; }
  std::string place_of(size_t index) const { return format("{}: the utterance {}", name_, quote(keys[index])); }

  std::vector<std::string> keys;

 private:
  std::string_view text() const { return file_.bytes.substr(file_.bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0); }

  std::string_view first_line() const {
    const std::string_view rest = text().substr(std::min(text().find_first_not_of(" \t\r\n"), text().size()));
    return rest.substr(0, rest.find_first_of("\r\n"));
  }

  void open(const std::string& target, bool runs_commands, const Warn& warn) {
    if (!target.ends_with('|')) {
      name_ = data::ListedPaths(name_, warn).find(target);
      file_ = bytes_of(name_);
    } else if (runs_commands) {
      file_ = with_context(name_, [&] { return output_of(target.substr(0, target.size() - 1)); });
    } else {
      fail("{}: it names a command, {}; to let it run, give runCommands = true", name_, quote(target));
    }
  }

  /// `path` or `path:offset`.
  static std::pair<std::string_view, size_t> split_place(std::string_view place) {
    if (place.ends_with('|') || place.ends_with(']'))
      refuse("a command or a range in a script is not supported; read the script through copy-feats");
    const size_t colon = place.rfind(':');
    size_t offset = 0;
    const bool has_offset = colon != std::string_view::npos &&
                            std::from_chars(place.begin() + colon + 1, place.end(), offset).ptr == place.end();
    return has_offset ? std::pair(place.substr(0, colon), offset) : std::pair(place, size_t{0});
  }

  std::string name_;
  FileBytes file_;
  bool is_script_;
  std::vector<std::string_view> places_;  // where each object begins, or what a script says of it
  std::unique_ptr<data::ListedPaths> paths_;
};

/// The entries that a list of `key frames` chooses, in its order.
std::vector<size_t> chosen_by(const std::string& path, const Table& table, Ints& lengths) {
  std::unordered_map<std::string_view, size_t> by_key;
  for (size_t i = 0; i < table.keys.size(); ++i) by_key.emplace(table.keys[i], i);
  std::vector<size_t> chosen;
  data::Lines lines(path);
  while (const auto line = lines.next()) {
    const std::vector<std::string_view> words = data::words_of(*line);
    if (words.empty()) continue;
    const auto found = by_key.find(words[0]);
    if (found == by_key.end())
      fail("{}:{}: {} has no utterance {}", path, lines.number(), table.name(), quote(words[0]));
    int32_t frames = -1;
    if (words.size() > 1) std::from_chars(words[1].begin(), words[1].end(), frames);
    chosen.push_back(found->second);
    lengths.push_back(frames);
  }
  return chosen;
}

Source kaldi_features(const Config& input) {
  if (const auto transform = input.find("featureTransform");
      transform && !transform->text().empty() && transform->text() != "NO_FEATURE_TRANSFORM")
    transform->reject("this release does not run Kaldi's networks; put nnet-forward in the command that rx names");
  const std::string counts = input.find_here("rx") && input.find_here("scpFile") ? input.at("scpFile").path() : "";
  const std::string path = input.at(input.find_here("rx") ? "rx" : "scpFile").path();
  return feature_source(input, [=, runs_commands = input.flag("runCommands", false)](const Warn& warn) {
    const auto table = std::make_shared<Table>(path, runs_commands, warn);
    table->index([](std::string_view& bytes) { kaldi::take_matrix(bytes, false); });
    UtteranceList list{counts.empty() ? table->name() : counts};
    std::vector<size_t> chosen = counts.empty() ? std::vector<size_t>{} : chosen_by(counts, *table, list.lengths);
    for (size_t i = 0; counts.empty() && i < table->keys.size(); ++i) chosen.push_back(i);
    list.lengths.resize(chosen.size(), -1);
    for (const size_t index : chosen) list.keys.push_back(table->keys[index]);
    list.read = [table, chosen](std::span<const size_t> utterances) {
      std::vector<size_t> indices;
      for (const size_t utterance : utterances) indices.push_back(chosen[utterance]);
      std::vector<Frames> all;
      table->read(indices, [&](std::string_view& bytes) {
        kaldi::Matrix matrix = kaldi::take_matrix(bytes, true);
        all.push_back({table->place_of(indices[all.size()]), std::move(matrix.values), matrix.columns});
      });
      return all;
    };
    return list;
  });
}

Source kaldi_labels(const Config& input) {
  return label_source(input, [path = input.at("mlfFile").path(), runs_commands = input.flag("runCommands", false)](
                                 const States& states, const Warn& warn) {
    Table table(path, runs_commands, warn);
    table.index(kaldi::take_states);
    AlignmentList list{table.name()};
    std::vector<size_t> indices(table.keys.size());
    std::iota(indices.begin(), indices.end(), 0);
    table.read(indices, [&](std::string_view& bytes) {
      std::vector<Alignment::Run>& runs = list.all.emplace_back(table.keys[list.all.size()]).runs;
      for (int64_t frame = 0, last = 0; const int64_t state : kaldi::take_states(bytes)) {
        if (std::exchange(last, state) != state || runs.empty())
          runs.push_back({0, states.number_of(std::to_string(state))});
        runs.back().end = static_cast<int32_t>(++frame);
      }
    });
    return list;
  });
}

}  // namespace

Sources kaldi_sources(const Config& section) {
  refuse_lattices(section);
  Sources sources;
  for (const Config& input : sections_with(section, {"scpFile", "rx"})) sources.push_back(kaldi_features(input));
  if (sources.empty()) fail("{}", section.place().describe("the reader needs a section with an rx or an scpFile"));
  for (const Config& input : sections_with(section, {"mlfFile"})) sources.push_back(kaldi_labels(input));
  return sources;
}

}  // namespace cntk::loader
