#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "writer.h"

namespace cntk::scoring {
namespace {

/// A field that a spreadsheet shows as text, and never runs as a formula.
std::string text_field(std::string text) {
  const size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos)
    text.insert(0, "'");
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// A row for each frame. A result without frames is repeated on each; a shorter sequence leaves its fields empty.
class CsvWriter final : public Writer {
 public:
  CsvWriter(const std::string& path, OutputNames names) : sink_(path), names_(std::move(names)) {}

  void write(const Scores& scores) override {
    for (size_t i = 0; i < scores.ids.size(); ++i) {
      std::vector<Slice> slices;
      for (size_t output = 0; output < names_.nodes.size(); ++output) slices.push_back(scores.slice(i, output));
      if (widths_.empty()) add_header(slices);
      const std::string id = text_field(scores.ids[i]);
      for (int64_t frame = 0; frame < std::ranges::max(slices, {}, &Slice::frames).frames(); ++frame) {
        sink_.text += has_frames_ ? format("{},{}", id, frame) : id;
        for (size_t output = 0; output < slices.size(); ++output) add_fields(output, slices[output], frame);
        sink_.text += '\n';
      }
    }
    sink_.flush();
  }

  void finish(bool /*has_gaps*/) override { sink_.finish(); }

 private:
  size_t fields_per_value(size_t output, const Slice& slice) const {
    return slice.output->classes.empty() ? 1 : names_.classes[output].empty() ? 2 : 3;
  }

  void add_header(const std::vector<Slice>& slices) {
    has_frames_ = std::ranges::any_of(slices, [](const Slice& slice) { return slice.output->has_frames; });
    sink_.text += has_frames_ ? "id,frame" : "id";
    const auto add = [&](const std::string& heading) { sink_.text += ',' + text_field(heading); };
    for (size_t output = 0; output < slices.size(); ++output) {
      const std::string& node = names_.nodes[output];
      const int64_t width = widths_.emplace_back(element_count(slices[output].sample()));
      const size_t fields = fields_per_value(output, slices[output]);
      for (int64_t i = 0; i < width; ++i) {
        if (fields == 1) {
          add(width == 1 ? node
                         : format("{}_{}", node,
                                  std::ssize(names_.classes[output]) == width ? names_.classes[output][i]
                                                                              : std::to_string(i)));
          continue;
        }
        add(format("{}_class_{}", node, i + 1));
        if (fields == 3) add(format("{}_name_{}", node, i + 1));
        add(format("{}_score_{}", node, i + 1));
      }
    }
    sink_.text += '\n';
  }

  void add_fields(size_t output, const Slice& slice, int64_t frame) {
    const int64_t width = widths_[output];
    if (element_count(slice.sample()) != width)
      fail("the size of {} varies, so it does not fit in CSV; write .jsonl", quote(names_.nodes[output]));
    if (!slice.output->has_frames) frame = 0;
    if (frame >= slice.frames()) {
      sink_.text.append(width * fields_per_value(output, slice), ',');
      return;
    }
    for (int64_t index = slice.first + frame * width; index < slice.first + (frame + 1) * width; ++index) {
      if (fields_per_value(output, slice) > 1) sink_.text += format(",{}", slice.output->classes[index]);
      if (fields_per_value(output, slice) > 2)
        sink_.text += ',' + text_field(names_.classes[output][slice.output->classes[index]]);
      sink_.text += ',';
      sink_.add_number(slice.output->values, index);
    }
  }

  TextSink sink_;
  OutputNames names_;
  Ints widths_;
  bool has_frames_ = false;
};

}  // namespace

std::unique_ptr<Writer> open_csv(const std::string& path, OutputNames names) {
  return std::make_unique<CsvWriter>(path, std::move(names));
}

}  // namespace cntk::scoring
