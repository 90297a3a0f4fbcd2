#include <algorithm>

#include "json_text.h"
#include "writer.h"

namespace cntk::scoring {
namespace {

/// Whether an id reads back unchanged from a JSON number.
bool is_plain_integer(const std::string& id) {
  constexpr size_t kMostExactDigits = 15;
  return !id.empty() && id.size() <= kMostExactDigits && id.find_first_not_of("0123456789") == std::string::npos &&
         (id[0] != '0' || id.size() == 1);
}

class JsonlWriter final : public Writer {
 public:
  JsonlWriter(const std::string& path, OutputNames names) : sink_(path), names_(std::move(names)) {
    std::ranges::transform(names_.nodes, names_.nodes.begin(), json_string);
    for (auto& list : names_.classes) std::ranges::transform(list, list.begin(), json_string);
  }

  void write(const Scores& scores) override {
    std::string& text = sink_.text;
    for (size_t i = 0; i < scores.ids.size(); ++i) {
      text.append(R"({"id": )")
          .append(is_plain_integer(scores.ids[i]) ? scores.ids[i] : json_string(scores.ids[i]))
          .append(R"(, "outputs": {)");
      for (size_t output = 0; output < names_.nodes.size(); ++output) {
        text.append(output == 0 ? "" : ", ").append(names_.nodes[output]).append(": ");
        const Slice slice = scores.slice(i, output);
        int64_t next = slice.first;
        add_nested(*slice.output, names_.classes[output], slice.extents, next);
      }
      text += "}}\n";
      constexpr size_t kWorthWriting = 1 << 20;
      if (text.size() > kWorthWriting) sink_.flush();
    }
    sink_.flush();
  }

  void finish(bool /*has_gaps*/) override { sink_.finish(); }

 private:
  using Names = std::vector<std::string>;

  void add_nested(const Output& output, const Names& names, std::span<const int64_t> extents, int64_t& next) {
    if (extents.empty()) return add_element(output, names, next++);
    sink_.text += '[';
    for (int64_t i = 0; i < extents[0]; ++i) {
      if (i > 0) sink_.text += ", ";
      add_nested(output, names, extents.subspan(1), next);
    }
    sink_.text += ']';
  }

  void add_element(const Output& output, const Names& names, int64_t index) {
    if (output.classes.empty()) return sink_.add_number(output.values, index);
    std::string& text = sink_.text;
    text.append(R"({"class": )").append(std::to_string(output.classes[index]));
    if (!names.empty()) text.append(R"(, "name": )").append(names[output.classes[index]]);
    text += R"(, "score": )";
    sink_.add_number(output.values, index);
    text += '}';
  }

  TextSink sink_;
  OutputNames names_;  // as JSON
};

}  // namespace

std::unique_ptr<Writer> open_jsonl(const std::string& path, OutputNames names) {
  return std::make_unique<JsonlWriter>(path, std::move(names));
}

}  // namespace cntk::scoring
