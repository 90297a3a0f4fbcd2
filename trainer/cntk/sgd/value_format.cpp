#include "sgd/value_format.h"

#include <fmt/printf.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::sgd {
namespace {

using Replacements = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// In one pass, so that what is put in stays as it is.
std::string replaced(std::string_view pattern, Replacements replacements) {
  std::string text;
  while (!pattern.empty()) {
    const auto* found =
        std::ranges::find_if(replacements, [&](const auto& pair) { return pattern.starts_with(pair.first); });
    text += found == replacements.end() ? pattern.substr(0, 1) : found->second;
    pattern.remove_prefix(found == replacements.end() ? 1 : found->first.size());
  }
  return text;
}

/// printf's flags, and a short width and precision.
bool is_precision(std::string_view text) {
  constexpr size_t kMostDigits = 3;
  const auto skip_digits = [&] {
    text.remove_prefix(std::min({text.find_first_not_of("0123456789"), text.size(), kMostDigits}));
  };
  text.remove_prefix(std::min(text.find_first_not_of("-+ #0"), text.size()));
  skip_digits();
  if (!text.starts_with('.')) return text.empty();
  text.remove_prefix(1);
  skip_digits();
  return text.empty();
}

constexpr const char* kPrecisionAdvice = "expected a width and precision as printf takes them, such as 8.3 or .2";

}  // namespace

/// Prints one sequence.
class ValueFormat::Printer {
 public:
  Printer(const ValueFormat& format, const Extents& sample, std::string& text)
      : format_(format), axes_(sample.rbegin(), sample.rend()), width_(element_count(sample)), text_(text) {
    if (axes_.empty()) axes_ = {1};
    const auto count = std::ssize(format.labels_);
    const bool is_category = format.type_ == Type::category;
    if (is_category && count > 0 && count != width_ && count != axes_[0])
      fail("{} has {} labels, but the node has {} values", format.label_file_, count, width_);
    pattern_ = "%" + format.precision_ + (!is_category ? "f" : count > 0 ? "s" : "u");
  }

  /// For %x.
  std::string shape(int64_t frames) const {
    std::string text;
    for (const int64_t size : axes_) text += std::to_string(size) + " ";
    return text + std::to_string(frames);
  }

  void print(std::span<const double> values, int64_t frames, std::string_view between_elements,
             std::string_view between_lines) {
    if (format_.type_ == Type::sparse)
      return print_sparse(values, frames, format_.transposes_ ? between_lines : between_elements);
    const bool by_frame = format_.transposes_;
    const int64_t elements = format_.type_ == Type::category ? 1 : width_;
    const auto print_line = [&](int64_t line) {
      if (!by_frame && elements > 1 && axes_.size() > 1) text_ += place_of(line, false) + "]\t";
      print_list(
          by_frame ? elements : frames, by_frame ? format_.most_elements_ : format_.most_frames_, between_elements,
          [&](int64_t i) { print_value(values.subspan((by_frame ? line : i) * width_, width_), by_frame ? i : line); });
    };
    print_list(by_frame ? frames : elements, by_frame ? format_.most_frames_ : format_.most_elements_, between_lines,
               print_line);
  }

 private:
  void print_list(int64_t count, int64_t most, std::string_view separator, const auto& print_one) {
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) text_ += separator;
      if (i == most && i < count - 1) {
        text_ += cntk::format("...+{}", count - i);
        return;
      }
      print_one(i);
    }
  }

  void print_value(std::span<const double> sample, int64_t element) {
    if (format_.type_ != Type::category) {
      text_ += fmt::sprintf(pattern_, sample[element] == 0 ? 0.0 : sample[element]);
      return;
    }
    // Among equals, CNTK took the last.
    const size_t best = std::ranges::minmax_element(sample).max - sample.begin();
    text_ += format_.labels_.empty() ? fmt::sprintf(pattern_, best)
                                     : fmt::sprintf(pattern_, format_.labels_[best % format_.labels_.size()]);
  }

  /// "[i,j", left open.
  std::string place_of(int64_t element, bool with_labels) const {
    std::vector<std::string> indices;
    for (const int64_t size : axes_) {
      indices.push_back(std::to_string(element % size));
      if (with_labels && size == std::ssize(format_.labels_)) indices.back() += "=" + format_.labels_[element % size];
      element /= size;
    }
    return "[" + join(indices, ",");
  }

  void print_sparse(std::span<const double> values, int64_t frames, std::string_view separator) {
    bool is_first = true;
    for (int64_t i = 0; i < frames * width_; ++i) {
      const int64_t frame = format_.transposes_ ? i % frames : i / width_;
      const int64_t element = format_.transposes_ ? i / frames : i % width_;
      const std::span sample = values.subspan(frame * width_, width_);
      if (sample[element] == 0) continue;
      if (!std::exchange(is_first, false)) text_ += separator;
      if (sample[element] != 1) print_value(sample, element);
      text_ += place_of(element, true) + (frames > 1 ? cntk::format(";{}]", frame) : "]");
    }
  }

  const ValueFormat& format_;
  Ints axes_;  // column-major
  int64_t width_;
  std::string pattern_;
  std::string& text_;
};

ValueFormat::ValueFormat(const Config& command) {
  const Config section = command.section_or_empty("format");
  if (const auto type = section.find_here("type"))
    type_ = static_cast<Type>(type->choice({"real", "category", "sparse"}));
  if (const auto file = section.find("labelMappingFile")) label_file_ = file->path();
  transposes_ = section.flag("transpose", true);
  read([&](const char* key) { return section.find(key) ? std::optional(section.at(key).text()) : std::nullopt; });
  if (!is_precision(precision_)) section.at("precisionFormat").reject(kPrecisionAdvice);
}

ValueFormat::ValueFormat(const Attributes& attributes)
    : transposes_(attributes.integer_or("transpose", 1) != 0),
      label_file_(attributes.text_or("labelMappingFile", "")),
      most_elements_(attributes.integer_or("onlyUpToRow", INT64_MAX)),
      most_frames_(attributes.integer_or("onlyUpToT", INT64_MAX)) {
  const std::string labels = attributes.text_or("labels", "");
  const std::string type = attributes.text_or("type", "real");
  type_ = type == "category" ? Type::category : type == "sparse" ? Type::sparse : Type::real;
  for (const std::string_view label : data::words_of(type_ == Type::real ? "" : std::string_view(labels), "\n"))
    labels_.emplace_back(label);
  read([&](const char* key) { return attributes.has(key) ? std::optional(attributes.text(key)) : std::nullopt; });
  if (!is_precision(precision_)) fail("precisionFormat = {}: {}", quote(precision_), kPrecisionAdvice);
}

void ValueFormat::read(const std::function<std::optional<std::string>(const char* key)>& text_of) {
  for (const auto& [key, part] : {std::pair("precisionFormat", &precision_),
                                  {"prologue", &prologue_},
                                  {"epilogue", &epilogue_},
                                  {"sequenceSeparator", &sequence_separator_},
                                  {"sequencePrologue", &sequence_prologue_},
                                  {"sequenceEpilogue", &sequence_epilogue_},
                                  {"elementSeparator", &element_separator_},
                                  {"sampleSeparator", &sample_separator_}}) {
    if (const auto given = text_of(key))
      *part = replaced(*given, {{"\\n", "\n"}, {"\\r", "\r"}, {"\\t", "\t"}, {"\\s", " "}});
  }
}

void ValueFormat::load_labels() {
  if (type_ != Type::real && !label_file_.empty()) labels_ = data::read_class_names(label_file_);
}

bool ValueFormat::shows_keys() const {
  return (sequence_prologue_ + sample_separator_ + sequence_epilogue_).find("%k") != std::string::npos;
}

std::string ValueFormat::prologue(const std::string& node) const { return replaced(prologue_, {{"%s", node}}); }
std::string ValueFormat::epilogue(const std::string& node) const { return replaced(epilogue_, {{"%s", node}}); }

std::string ValueFormat::text(const TensorView& value, Layout layout, const Context& context) const {
  const bool has_rows = layout != Layout::tensor || value.shape.size() > 1;
  const Extents sample(value.shape.begin() + (has_rows ? 1 : 0), value.shape.end());
  const int64_t rows = has_rows ? value.shape[0] : 1;
  const int64_t width = element_count(sample);
  Ints starts(value.sequence_starts.begin(), value.sequence_starts.end());
  if (layout == Layout::tensor) starts = {0, rows};
  for (int64_t row = 0; layout == Layout::batch && row <= rows; ++row) starts.push_back(row);

  std::string text;
  Printer printer(*this, sample, text);
  std::vector<double> numbers;
  for (int64_t i = 0; i + 1 < std::ssize(starts); ++i) {
    const int64_t frames = starts[i + 1] - starts[i];
    numbers.resize(frames * width);
    convert(static_cast<const std::byte*>(value.values) + starts[i] * width * size_of(value.dtype), value.dtype, 1,
            numbers.data(), DType::f64, 1, frames * width);
    const std::string number = std::to_string(context.first_sequence + i);
    const auto filled = [&](const std::string& pattern) {
      if (pattern.find('%') == std::string::npos) return pattern;
      return replaced(pattern, {{"%s", context.node},
                                {"%n", std::to_string(context.minibatch)},
                                {"%d", number},
                                {"%k", i < std::ssize(context.keys) ? context.keys[i] : number},
                                {"%x", printer.shape(frames)}});
    };
    if (context.first_sequence + i > 0) text += filled(sequence_separator_);
    text += filled(sequence_prologue_);
    printer.print(numbers, frames, filled(element_separator_), filled(sample_separator_));
    text += filled(sequence_epilogue_);
  }
  return text;
}

}  // namespace cntk::sgd
