#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "action.h"
#include "base/file_system.h"
#include "base/output.h"
#include "data/formats/lines.h"
#include "sgd/keys.h"

namespace cntk::sgd {
namespace {

struct Word {
  std::string text;
  int64_t count = 0;
  int64_t group = 0;
};

void sort_by_count(std::vector<Word>& words) {
  std::ranges::sort(words,
                    [](const Word& a, const Word& b) { return std::tie(b.count, a.text) < std::tie(a.count, b.text); });
}

/// Each class is a run of words, with an equal share of the sum of the square roots of their counts.
void assign_classes(std::vector<Word>& words, int64_t classes) {
  double whole = 0;
  for (const Word& word : words) whole += std::sqrt(word.count);
  double sum = 0;
  int64_t group = 0;
  for (Word& word : words) {
    sum += std::sqrt(word.count);
    if (sum / whole > static_cast<double>(group + 1) / static_cast<double>(classes) && group + 1 < classes) ++group;
    word.group = group;
  }
}

/// Counts the words of a text, and writes the vocabulary and classes of a language model.
class WriteVocabulary final : public Action {
 public:
  WriteVocabulary(const Config& command, Log& log)
      : log_(log),
        size_key_(command.at("vocabSize")),
        size_(size_key_.integer_from(2)),
        classes_(Keys(command, log).integer("nbrClass", 0)),
        cutoff_(command.integer("cutoff", 1)),
        text_(command.at("inputFile").path()),
        unknown_(command.text("unk", "<unk>")),
        begin_(command.at("beginSequence").text()),
        end_(command.at("endSequence").text()),
        vocabulary_(command.at("outputVocabFile").path()),
        mapping_(portable_path(command.text("outputMappingFile", ""))),
        word_classes_(classes_ > 0 ? command.at("outputWord2Cls").path() : ""),
        class_starts_(classes_ > 0 ? command.at("outputCls2Index").path() : ""),
        keeps_results_(command.flag("makeMode", true)) {}

  void check() override {}

  void run() override {
    if (keeps_results_ && is_up_to_date()) return log_.line("All output files up to date.");
    std::vector<Word> words = counted();
    if (classes_ > 0) {
      words = kept(std::move(words));
      assign_classes(words, classes_);
    } else {
      std::ranges::sort(words, {}, &Word::text);
    }
    std::string vocabulary;
    std::string mapping;
    std::string word_classes;
    for (size_t i = 0; i < words.size(); ++i) {
      vocabulary += format("     {}\t     {}\t{}\t{}\n", i, words[i].count, words[i].text, words[i].group);
      mapping += words[i].text + '\n';
      word_classes += format("{}\n", words[i].group);
    }
    std::string class_starts;
    for (int64_t group = 0; group < classes_; ++group)
      class_starts += format("{}\n", std::ranges::lower_bound(words, group, {}, &Word::group) - words.begin());
    std::vector<FileToWrite> files{
        {mapping_, mapping}, {word_classes_, word_classes}, {class_starts_, class_starts}, {vocabulary_, vocabulary}};
    std::erase_if(files, [](const FileToWrite& file) { return file.path.empty(); });
    write_files(files);
    log_.line(format("Created vocabulary file with {} entries.", words.size()));
  }

 private:
  bool is_up_to_date() const {
    return std::ranges::all_of(
        std::array{vocabulary_, mapping_, word_classes_, class_starts_}, [&](const std::string& path) {
          return path.empty() ||
                 (file_exists(path) && (!file_exists(text_) || status_of(path).modified >= status_of(text_).modified));
        });
  }

  /// A line gets the marks of its beginning and end unless it has them. If they are one word, it counts once.
  std::vector<Word> counted() const {
    std::unordered_map<std::string, int64_t> counts;
    data::Lines lines(text_);
    while (const std::optional<std::string_view> line = lines.next()) {
      std::vector<std::string_view> words = data::words_of(*line);
      if (words.empty()) continue;
      if (words.front() != begin_) words.insert(words.begin(), begin_);
      if (words.back() != end_ || words.size() == 1) words.push_back(end_);
      for (size_t i = begin_ == end_ ? 1 : 0; i < words.size(); ++i) ++counts[std::string(words[i])];
    }
    if (counts.empty()) fail("{}: the file is empty: it holds no words", text_);
    std::vector<Word> all;
    for (const auto& [text, count] : counts) all.push_back({text, count});
    return all;
  }

  /// The commonest words, and one that stands for the others.
  std::vector<Word> kept(std::vector<Word> words) const {
    const int64_t common = std::ranges::count_if(words, [&](const Word& word) { return word.count > cutoff_; });
    if (common == 0) fail("{}: no word occurs more often than the cutoff, {}", text_, cutoff_);
    if (common < size_) log_.warn(size_key_.describe(format("only {} words occur more often than the cutoff", common)));
    const int64_t size = std::min(size_, common);
    sort_by_count(words);
    Word others{unknown_};
    std::vector<Word> chosen;
    for (Word& word : words) {
      if (word.text == unknown_ || std::ssize(chosen) + 1 == size) {
        others.count += word.count;
      } else {
        chosen.push_back(std::move(word));
      }
    }
    chosen.push_back(others);
    sort_by_count(chosen);
    return chosen;
  }

  Log& log_;
  Setting size_key_;
  int64_t size_, classes_, cutoff_;
  std::string text_, unknown_, begin_, end_;
  std::string vocabulary_, mapping_, word_classes_, class_starts_;
  bool keeps_results_;
};

}  // namespace

std::unique_ptr<Action> make_vocabulary(const Config& command, Context& context) {
  return std::make_unique<WriteVocabulary>(command, context.log);
}

}  // namespace cntk::sgd
