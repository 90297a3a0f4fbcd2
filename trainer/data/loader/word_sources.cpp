// Text as words: CNTK's readers for language models (LM) and for language understanding (LU).

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "data/loader/batches.h"
#include "data/loader/text_file.h"

namespace cntk::loader {
namespace {

void for_each_line(const std::string& path, const std::function<void(std::span<const std::string_view>)>& take) {
  data::Lines lines(path);
  while (const auto line = lines.next()) {
    if (const std::vector<std::string_view> words = data::words_of(*line); !words.empty())
      lines.located([&] { take(words); });
  }
}

struct Vocabulary {
  /// A word a line.
  static Vocabulary read(const std::string& path, const std::string& unknown) {
    Vocabulary all{path, unknown};
    for_each_line(path,
                  [&](std::span<const std::string_view> words) { all.numbers[std::string(words[0])] = all.size++; });
    return all;
  }

  int64_t number_of(std::string_view word) const {
    auto found = numbers.find(std::string(word));
    if (found == numbers.end()) found = numbers.find(unknown);
    if (found == numbers.end()) fail("{} has neither the word {} nor {}", path, quote(word), quote(unknown));
    return found->second;
  }

  std::string path;
  std::string unknown;
  std::unordered_map<std::string, int64_t> numbers;
  int64_t size = 0;
};

/// The sections of either reader.
struct Sections {
  Config features;
  std::vector<Config> labels;  ///< the input's, and the output's
};

Sections read_sections(const Config& reader) {
  const auto lower_name = [](const Config& section) { return lower_case(section.name()); };
  std::vector<Config> labels = sections_with(reader, {"labelType", "labelDim", "labelMappingFile"});
  std::ranges::sort(labels, {}, lower_name);
  std::vector<Config> others;
  for (const Config& section : sections_with(reader, {"dim", "sectionType", "labelType"})) {
    accept_hints(section, {"dim", "sectionType", "wrecords", "elementSize", "mapping", "category", "labelType",
                           "labelDim", "labelMappingFile", "beginSequence", "endSequence"});
    if (std::ranges::count(labels, section.name(), &Config::name) == 0) others.push_back(section);
  }
  if (others.empty() || labels.size() != 2) {
    fail("{}",
         reader.place().describe(
             "the reader needs a section for the features, and two with a labelType: the input's and the output's"));
  }
  accept_hints(reader, {"wfile", "wsize", "wrecords", "windowSize", "cacheBlockSize", "equalLength"});
  return {std::ranges::min(others, {}, lower_name), std::move(labels)};
}

/// Words, numbered so that each class is a run of them.
struct WordClasses {
  /// Each line has a word's number, its count, the word and its class.
  static WordClasses read(const std::string& path, const std::string& unknown) {
    WordClasses all{{path, unknown}};
    for_each_line(path, [&](std::span<const std::string_view> words) {
      const int64_t number = all.words.size++;
      const double previous = all.class_of.empty() ? 0 : static_cast<double>(all.class_of.back());
      const double own = words.size() == 4 ? data::parse_number(words[3]).value_or(-1) : -1;
      if (data::parse_number(words[0]) != static_cast<double>(number) || !(own >= previous && own < INT32_MAX))
        fail("expected the number {}, a count, a word and a class of at least {}", number, previous);
      all.words.numbers[std::string(words[2])] = number;
      all.class_of.push_back(static_cast<int64_t>(own));
    });
    return all;
  }

  /// The word, its class, and the run of words in that.
  void add_label(int64_t word, data::StreamData& stream) const {
    const auto run = std::ranges::equal_range(class_of, class_of[word]);
    for (const int64_t number : {word, class_of[word], run.begin() - class_of.begin(), run.end() - class_of.begin()})
      stream.add(static_cast<double>(number));
  }

  Vocabulary words;
  Ints class_of;
};

/// Each word but the last is a feature, and the next is its label.
bool parse_sentence(std::string_view line, const WordClasses& classes, const std::vector<bool>& is_label,
                    std::vector<data::StreamData>& streams) {
  constexpr size_t kShortest = 3;
  Ints numbers;
  for (const std::string_view word : data::words_of(line)) numbers.push_back(classes.words.number_of(word));
  if (numbers.size() < kShortest) return false;
  for (size_t i = 0; i < streams.size(); ++i) {
    for (const int64_t word : std::span(numbers).subspan(is_label[i] ? 1 : 0, numbers.size() - 1)) {
      if (streams[i].is_sparse()) {
        add_entry(streams[i], word);
        end_sparse_sample(streams[i]);
      } else {
        classes.add_label(word, streams[i]);
      }
    }
    end_sequence(streams[i], std::ssize(numbers) - 1);
  }
  return true;
}

/// A line for each token: its words, and then its label.
struct TokenFormat {
  struct Token {
    Ints words;
    int64_t label;
  };

  bool ends_sentence(std::span<const std::string_view> line) const {
    return line.empty() || line[0] == last_word || (line.size() > 1 && line.back() == last_label);
  }

  /// The context's one-hot samples side by side. Beyond the sentence, its first or last token stands in.
  void add(const std::vector<Token>& tokens, bool is_label, data::StreamData& stream) const {
    for (int64_t t = 0; t < std::ssize(tokens); ++t) {
      if (is_label) add_entry(stream, tokens[t].label);
      for (int64_t slot = 0; !is_label && slot < std::ssize(context); ++slot) {
        for (const int64_t word : tokens[std::clamp<int64_t>(t + context[slot], 0, std::ssize(tokens) - 1)].words)
          add_entry(stream, slot * words.size + word);
      }
      end_sparse_sample(stream);
    }
    end_sequence(stream, std::ssize(tokens));
  }

  Token token_of(std::span<const std::string_view> line) const {
    if (line.size() < 2) fail("expected a word and then its label");
    Token token{.label = labels.number_of(line.back())};
    for (const std::string_view word : line.first(line.size() - 1)) token.words.push_back(words.number_of(word));
    return token;
  }

  ChunkPtr parse(data::Lines lines, const Requests& requests, const Skip& skip) const {
    data::Batch batch(requests);
    std::vector<Token> tokens;
    for (bool has_more = true, is_bad = false; has_more;) {
      const auto text = lines.next();
      has_more = text.has_value();
      const std::vector<std::string_view> line = data::words_of(text.value_or(""));
      try {
        if (!line.empty() && !is_bad) tokens.push_back(lines.located([&] { return token_of(line); }));
      } catch (const Error& error) {
        skip(error);
        is_bad = true;
      }
      if (!ends_sentence(line)) continue;
      if (!std::exchange(is_bad, false) && !tokens.empty()) {
        for (size_t i = 0; i < requests.size(); ++i) add(tokens, requests[i].is_label, batch.streams[i]);
        batch.lines.push_back(lines.number() - std::ssize(tokens) + (line.empty() && has_more ? 0 : 1));
      }
      tokens.clear();
    }
    return chunk_of(std::move(batch));
  }

  int64_t next_boundary(data::Lines lines) const {
    lines.next();
    while (const auto line = lines.next()) {
      if (ends_sentence(data::words_of(*line))) break;
    }
    return lines.offset();
  }

  Ints context;
  std::string last_word, last_label;
  Vocabulary words, labels;
};

/// Each word takes the number of the one that the file maps it to, or else that of the unknown word.
void apply_word_map(const std::string& path, Vocabulary& words) {
  std::unordered_map<std::string, int64_t> mapped;
  if (words.numbers.contains(words.unknown)) mapped[words.unknown] = words.numbers.at(words.unknown);
  for_each_line(path, [&](std::span<const std::string_view> line) {
    if (line.size() != 2) fail("expected a word and the one that stands for it");
    if (words.numbers.contains(std::string(line[0]))) mapped[std::string(line[0])] = words.number_of(line[1]);
  });
  words.numbers = std::move(mapped);
}

}  // namespace

Sources lm_sources(const Config& section) {
  constexpr int64_t kClassLabelSize = 4;
  const Sections sections = read_sections(section);
  const auto mode = sections.features.find("mode");
  const bool has_classes = !mode || mode->choice({"class", "softmax"}) == 0;
  const bool lists_classes = has_classes || section.has("wordclass");
  const std::string path =
      lists_classes ? section.at("wordclass").path() : sections.labels[0].at("labelMappingFile").path();
  if (const auto type = sections.labels[1].find_here("labelType")) type->choice({"nextWord", "none"});

  const TextFile file(section);
  StreamSettings features = stream_of(sections.labels[0], {"labelDim"});
  features.name = features.alias = sections.features.name();
  features.is_sparse = true;
  const StreamSettings labels{.name = sections.labels[1].name(),
                              .size = has_classes ? kClassLabelSize : features.size,
                              .is_sparse = !has_classes,
                              .is_label = true};
  const auto open = [file, path, lists_classes, unknown = section.text("unk", "<unk>")](Opening opening) {
    const auto classes = std::make_shared<const WordClasses>(
        lists_classes ? WordClasses::read(path, unknown) : WordClasses{Vocabulary::read(path, unknown)});
    std::vector<bool> is_label;
    for (const data::StreamRequest& request : opening.streams) is_label.push_back(request.is_label);
    const auto parse = [classes, is_label, requests = opening.streams](data::Lines lines, const Skip& skip) {
      return parse_lines(lines, requests, skip, [&](std::string_view line, std::vector<data::StreamData>& streams) {
        return parse_sentence(line, *classes, is_label, streams);
      });
    };
    const bool needs_keys = opening.needs_keys;
    return file.open({parse, needs_keys}, std::move(opening));
  };
  return {{{features, labels}, open, file.window()}};
}

Sources lu_sources(const Config& section) {
  const Sections sections = read_sections(section);
  const TextFile file(section);
  const Config& input = sections.labels[0];
  const Config& output = sections.labels[1];
  const TokenFormat shape{section.has("wordContext") ? section.at("wordContext").integers() : Ints{0},
                          input.text("endSequence", ""), output.text("endSequence", "")};
  const std::string map = input.flag("useWordMap", false) ? section.at("wordmap").path() : "";
  const auto open = [file, shape, map, words = input.at("token").path(), labels = output.at("token").path(),
                     unknown = section.text("unk", "<unk>")](Opening opening) {
    const auto format = std::make_shared<TokenFormat>(shape);
    format->words = Vocabulary::read(words, unknown);
    format->labels = Vocabulary::read(labels, unknown);
    if (!map.empty()) apply_word_map(map, format->words);
    for (const data::StreamRequest& request : opening.streams) {
      const int64_t size = request.is_label ? format->labels.size : format->words.size * std::ssize(shape.context);
      if (size > request.size()) {
        fail("{}: its words need {} values, but the input {} has {}", request.is_label ? labels : words, size,
             quote(request.names[0]), request.size());
      }
    }
    TextFormat text{[format, requests = opening.streams](data::Lines lines, const Skip& skip) {
                      return format->parse(std::move(lines), requests, skip);
                    },
                    opening.needs_keys,
                    [format](data::Lines lines) { return format->next_boundary(std::move(lines)); }};
    return file.open(std::move(text), std::move(opening));
  };
  return {{{{.name = sections.features.name(), .is_sparse = true},
            {.name = output.name(), .is_sparse = true, .is_label = true}},
           open,
           file.window()}};
}

}  // namespace cntk::loader
