#pragma once

#include "api/feed.h"
#include "config/config.h"

namespace cntk::sgd {

/// The text of a node's values, for the write action and for Trace nodes.
class ValueFormat {
 public:
  /// From a command's `format` section.
  explicit ValueFormat(const Config& command);
  /// From a Trace node's attributes, which have the same names.
  explicit ValueFormat(const Attributes& attributes);

  /// What the text's placeholders stand for.
  struct Context {
    std::string node;                   ///< %s
    int64_t minibatch = 0;              ///< %n
    int64_t first_sequence = 0;         ///< %d counts from this
    std::span<const std::string> keys;  ///< %k
  };

  /// Reads the labelMappingFile, if there is one. Call it before text().
  void load_labels();
  bool shows_keys() const;

  std::string prologue(const std::string& node) const;
  std::string epilogue(const std::string& node) const;
  /// Without dynamic axes, a value is one sequence.
  std::string text(const TensorView& value, Layout layout, const Context& context) const;

 private:
  class Printer;
  void read(const std::function<std::optional<std::string>(const char* key)>& text_of);

  enum class Type { real, category, sparse } type_ = Type::real;
  bool transposes_ = true;  // a line for each sample, rather than for each element
  std::string label_file_;
  std::vector<std::string> labels_;
  std::string precision_;
  std::string prologue_, epilogue_;
  std::string sequence_separator_, sequence_prologue_, sequence_epilogue_ = "\n";
  std::string element_separator_ = " ", sample_separator_ = "\n";
  int64_t most_elements_ = INT64_MAX;
  int64_t most_frames_ = INT64_MAX;
};

}  // namespace cntk::sgd
