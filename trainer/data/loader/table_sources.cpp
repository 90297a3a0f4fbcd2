// Formats with a row for each sample: UCI text, CSV, NumPy's arrays and MNIST's IDX files.

#include <zlib.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/arrays.h"
#include "data/formats/class_names.h"
#include "data/formats/csv.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

/// The labelMappingFile of each stream that has one, by its alias.
class Mappings {
 public:
  void add(const Config& input, const StreamSettings& stream) {
    paths_[stream.alias] = portable_path(input.text("labelMappingFile", ""));
  }

  /// The streams, with the names of their classes.
  Requests named(Requests streams) const {
    for (data::StreamRequest& request : streams) {
      const auto path = paths_.find(request.names[0]);
      if (!request.is_label || path == paths_.end() || path->second.empty()) continue;
      request.class_names = std::make_shared<data::ClassNames>(path->second);
      request.class_names->check_count(request.size());
    }
    return streams;
  }

 private:
  std::map<std::string, std::string> paths_;
};

/// The columns of one stream of a UCI file.
struct Columns {
  int64_t first;
  int64_t count;
};

struct UciDialect {
  /// With a semicolon or a comma in place of a delimiter that the file's first line lacks, if that can be read no other
  /// way: it then has enough cells, and none with a blank in it. A single column may have a decimal comma.
  UciDialect suited_to(const std::string& path, int64_t count) const {
    data::Lines lines(path);
    std::optional<std::string_view> line = lines.next_bytes();
    while (line && data::trimmed(*line).empty()) line = lines.next_bytes();
    if (!line || count < 2 || line->find_first_of(delimiter) != std::string_view::npos) return *this;
    for (const std::string mark : {";", ","}) {
      const std::vector<std::string_view> cells = data::words_of(*line, mark);
      const auto is_one_word = [](std::string_view cell) { return data::words_of(cell).size() <= 1; };
      const bool has_enough = std::ranges::count(*line, mark[0]) + 1 >= count;
      if (mark != decimal_point && has_enough && std::ranges::all_of(cells, is_one_word)) return {mark, decimal_point};
    }
    return *this;
  }

  /// The first `count`. None, for a spreadsheet's empty row.
  std::vector<std::string_view> cells_of(std::string_view line, int64_t count) const {
    std::vector<std::string_view> cells = data::words_of(line, " \t" + delimiter);
    if (cells.empty()) return cells;
    check_gaps(line, std::span(cells).first(std::min<size_t>(cells.size(), count + 1)), count);
    if (std::ssize(cells) < count) {
      const size_t mark = line.find(';') != std::string_view::npos ? line.find(';') : line.find(',');
      const bool is_text = line.find_first_of("0123456789") == std::string_view::npos;
      fail("expected at least {} columns, found {}{}", count, cells.size(),
           is_text                                   ? "; a table with a title or a header needs CSVReader"
           : delimiter.empty() && mark < line.size() ? format("; give customDelimiter = \"{}\"", line[mark])
                                                     : "");
    }
    cells.resize(count);
    for (std::string_view& cell : cells) {
      if (cell.size() > 2 && cell.starts_with('"') && cell.ends_with('"')) cell = cell.substr(1, cell.size() - 2);
    }
    return cells;
  }

  /// Any run of blanks and delimiters separates two cells, so an empty cell, or one with a space in it, would shift
  /// those after it.
  void check_gaps(std::string_view line, std::span<const std::string_view> cells, int64_t count) const {
    const bool is_custom = delimiter.size() == 1 && !data::is_blank(delimiter[0]) && line.find(delimiter) < line.size();
    const char mark = is_custom ? delimiter[0] : '\t';
    if (!is_custom && data::trimmed(line).find(mark) == std::string_view::npos) return;
    const char* end = line.data();
    for (int64_t i = 0; i < std::ssize(cells); end = cells[i].data() + cells[i].size(), ++i) {
      const int64_t marks = std::count(end, cells[i].data(), mark);
      if (i < count && marks > (i == 0 ? 0 : 1)) fail("column {} is empty", i + 1);
      if (is_custom && i > 0 && marks == 0)
        fail("column {} has a space in it; if spaces separate columns too, give customDelimiter = \"{} \"", i, mark);
    }
  }

  double number_in(std::string_view cell) const {
    std::string text(cell);
    if (!decimal_point.empty() && decimal_point != ".") {
      if (cell.find('.') != std::string_view::npos)
        fail("{} has a point, but customDecimalPoint is {}; write thousands without one", quote(cell),
             quote(decimal_point));
      std::ranges::replace(text, decimal_point[0], '.');
    }
    if (const std::optional<double> number = data::parse_number(text)) return *number;
    fail("expected a number, found {}{}", quote(cell),
         text.find(',') != std::string::npos ? "; for decimal commas, give customDecimalPoint = \",\"" : "");
  }

  std::string delimiter;
  std::string decimal_point;
};

void parse_columns(std::span<const std::string_view> words, const Columns& columns, const data::StreamRequest& request,
                   const UciDialect& dialect, data::StreamData& stream) {
  for (const std::string_view word : words.subspan(columns.first, columns.count))
    request.is_label ? stream.add_class(request.class_of(std::string(word))) : stream.add(dialect.number_in(word));
  end_sequence(stream, 1);
}

/// Streams that `input` need not list. One with a labelDim holds classes.
Source self_describing(const Config& section) {
  Source source{.has_unlisted_streams = true};
  for (const Config& input : input_sections(section)) {
    source.streams.push_back(stream_of(input, {"labelDim", "dim"}));
    source.streams.back().is_label = input.find_here("labelDim").has_value();
  }
  return source;
}

/// As [count, values], or [count] for labels. The file may be compressed by gzip.
Tensor read_idx(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) fail("{}: can't be opened: {}", path, last_system_error());
  const auto read = [&](void* to, size_t size) {
    if (gzfread(to, 1, size, file.get()) != size) fail("{}: the file is cut short or damaged", path);
  };
  constexpr uint8_t kBytes = 8;
  std::array<uint8_t, 4> word{};
  read(word.data(), word.size());
  if (word[0] != 0 || word[1] != 0 || word[2] != kBytes || word[3] == 0)
    fail("{}: this is not an IDX file of bytes", path);
  Extents extents(word[3]);
  for (int64_t& size : extents) {
    read(word.data(), word.size());
    for (const uint8_t byte : word) size = size * 256 + byte;
  }
  if (extents.size() > 2) {
    extents[1] = element_count(std::span(extents).subspan(1));
    extents.resize(2);
  }
  Tensor tensor(DType::u8, extents);
  read(tensor.data(), tensor.bytes());
  return tensor;
}

DeserializerPtr open_arrays(const std::string& name, const data::Arrays& arrays, const Requests& streams) {
  return with_context(name, [&] { return in_memory(name, streams, data::open_arrays(arrays, streams, {})->read({})); });
}

}  // namespace

Sources uci_sources(const Config& section) {
  const TextFile file(section);
  const UciDialect dialect{section.text("customDelimiter", ""), section.text("customDecimalPoint", "")};
  Source source{.window = file.window()};
  std::map<std::string, Columns> columns;
  Mappings mappings;
  for (const Config& input : sections_with(section, {"dim", "start"})) {
    enum Type : size_t { kCategory, kRegression, kNone };
    const auto given = input.find_here("labelType");
    const size_t type = given                         ? given->choice({"category", "regression", "none"})
                        : input.find_here("labelDim") ? kCategory
                                                      : kRegression;
    if (type == kNone) continue;
    StreamSettings stream =
        type == kCategory ? sized_stream_of(input, {"labelDim"}) : sized_stream_of(input, {"dim", "labelDim"});
    stream.is_label = type == kCategory;
    stream.is_sparse = stream.is_label && stream.size > 1;
    if (stream.is_label && input.integer("dim", 1) != 1) input.at("dim").reject("a category takes one column");
    const int64_t first = input.has("start") ? input.at("start").size_from(0) : 0;
    columns[stream.alias] = {first, stream.is_label ? 1 : stream.size};
    mappings.add(input, stream);
    source.streams.push_back(std::move(stream));
  }
  source.open = [file, dialect, columns, mappings](Opening opening) {
    std::vector<Columns> wanted;
    int64_t width = 0;
    for (const data::StreamRequest& request : opening.streams) {
      wanted.push_back(columns.at(request.names[0]));
      width = std::max(width, wanted.back().first + wanted.back().count);
    }
    file.size();  // It says what is wrong with a pipe or a folder.
    const UciDialect suited = dialect.suited_to(file.path, width);
    const Requests requests = mappings.named(opening.streams);
    const auto parse = [=](data::Lines lines, const Skip& skip) {
      return parse_lines(lines, requests, skip, [&](std::string_view line, std::vector<data::StreamData>& streams) {
        const std::vector<std::string_view> words = suited.cells_of(line, width);
        if (words.empty()) return false;
        for (size_t i = 0; i < streams.size(); ++i) parse_columns(words, wanted[i], requests[i], suited, streams[i]);
        return true;
      });
    };
    const auto index = [=](data::Lines lines, const Skip& /*skip*/, std::function<void()> explain) {
      return index_lines(
          lines, [&](std::string_view line) { return line.find_first_not_of(" \t" + suited.delimiter) < line.size(); },
          [=](std::string_view line, size_t i, data::StreamData& to) {
            parse_columns(suited.cells_of(line, width), wanted[i], requests[i], suited, to);
          },
          std::move(explain));
    };
    const bool needs_keys = opening.needs_keys;
    return file.open({.parse = parse, .numbers_lines = needs_keys, .index = index}, std::move(opening));
  };
  return {source};
}

Sources csv_sources(const Config& section) {
  Source source = self_describing(section);
  data::CsvOptions options{.id_column = section.text("idColumn", ""), .is_from_config = true};
  if (const auto header = section.find("header")) options.header = header->flag();
  if (const auto mark = section.find("decimal"))
    options.decimal_mark = mark->choice({"point", "comma"}) == 0 ? '.' : ',';
  if (const auto last = section.find("lastRow")) options.ends_in_totals = last->choice({"data", "totals"}) == 1;
  if (const auto columns = section.find("columns")) options.columns = columns->texts();
  Mappings mappings;
  for (size_t i = 0; const Config& input : input_sections(section)) mappings.add(input, source.streams[i++]);
  source.open = [path = section.at("file").path(), options, mappings](const Opening& opening) {
    const auto reader =
        data::open_csv(data::Lines(path), mappings.named(opening.streams), {}, options, opening.warn, opening.tell);
    Requests streams = opening.streams;
    for (size_t i = 0; i < streams.size(); ++i) streams[i].headings = reader->headings_of(i);
    return in_memory(path, std::move(streams), reader->read({}));
  };
  return {source};
}

Sources numpy_sources(const Config& section) {
  Source source = self_describing(section);
  source.open = [path = section.at("file").path()](const Opening& opening) {
    return open_arrays(path, data::read_arrays(path, opening.streams), opening.streams);
  };
  return {source};
}

Sources idx_sources(const Config& section) {
  Source source = self_describing(section);
  source.has_unlisted_streams = false;
  section.at("input");
  std::map<std::string, std::string> paths;
  for (const Config& input : input_sections(section))
    paths[source.streams[paths.size()].alias] = input.at("file").path();
  source.open = [paths](const Opening& opening) {
    data::Arrays arrays;
    for (const data::StreamRequest& request : opening.streams)
      arrays[request.names[0]] = read_idx(paths.at(request.names[0]));
    return open_arrays(paths.at(opening.streams[0].names[0]), arrays, opening.streams);
  };
  return {source};
}

}  // namespace cntk::loader
