// HTK features, listed in script files, and their labels.

#include <charconv>

#include "base/text.h"
#include "data/formats/lines.h"
#include "data/formats/paths.h"
#include "data/loader/htk_file.h"
#include "data/loader/mlf.h"

namespace cntk::loader {
namespace {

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

UtteranceList read_script(const std::string& script, const std::string& prefix, const Warn& warn) {
  UtteranceList list{script};
  std::vector<Entry> entries;
  data::Lines lines(script);
  while (const auto line = lines.next()) {
    if (data::trimmed(*line).empty()) continue;
    Entry& entry = entries.emplace_back(lines.located([&] { return parse_entry(data::trimmed(*line)); }));
    entry.line = lines.number();
    list.keys.push_back(std::move(entry.key));
    list.lengths.push_back(entry.end < 0 ? -1 : entry.end - entry.begin);
  }
  list.read = [script, prefix, entries = std::move(entries),
               paths = std::make_shared<data::ListedPaths>(script, warn)](std::span<const size_t> indices) {
    std::vector<Frames> all;
    std::optional<HtkFile> file;
    for (size_t i = 0; i < indices.size(); ++i) {
      const Entry& entry = entries[indices[i]];
      const std::string place = format("{}:{}", script, entry.line);
      with_context(place, [&] {
        if (!file || entry.path != entries[indices[i - 1]].path) file.emplace(paths->find(prefix + entry.path));
        all.push_back({place + ": " + file->path(), file->read(entry.begin, entry.end < 0 ? file->frames() : entry.end),
                       file->width()});
      });
    }
    return all;
  };
  return list;
}

Source htk_features(const Config& input) {
  std::string prefix = portable_path(input.text("prefixPathInSCP", ""));
  if (!prefix.empty()) prefix += '/';
  return feature_source(input, std::bind_front(read_script, input.at("scpFile").path(), prefix));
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

Source htk_labels(const Config& input) {
  const auto list = input.find_here("mlfFileList");
  std::vector<std::string> paths;
  for (const Setting& path : list ? list->list() : std::vector{input.at("mlfFile")}) paths.push_back(path.path());
  return label_source(input, [paths, is_listed = list && paths.size() == 1](const States& states, const Warn& warn) {
    return read_mlf(is_listed ? paths_listed_in(paths[0], warn) : paths, states);
  });
}

}  // namespace

Sources htk_reader_sources(const Config& section) {
  refuse_lattices(section);
  Sources sources;
  for (const Config& input : sections_with(section, {"scpFile"})) sources.push_back(htk_features(input));
  if (sources.empty()) fail("{}", section.place().describe("the reader needs a section with an scpFile"));
  for (const Config& input : sections_with(section, {"mlfFile", "mlfFileList"})) sources.push_back(htk_labels(input));
  accept_hints(section, {"useMersenneTwisterRand", "pageFilePath"});
  return sources;
}

Sources htk_sources(const Config& section) {
  section.at("input");
  Sources sources;
  for (const Config& input : input_sections(section))
    sources.push_back(input.find_here("scpFile") ? htk_features(input) : htk_labels(input));
  return sources;
}

}  // namespace cntk::loader
