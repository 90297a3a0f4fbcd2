#include "writers.h"

#include <algorithm>

#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "data/formats/lines.h"
#include "data/formats/paths.h"
#include "data/loader/htk_file.h"
#include "data/loader/kaldi_objects.h"
#include "data/loader/source.h"
#include "sgd/keys.h"

namespace cntk::sgd {
namespace {

/// A file, or for the path "-" standard output.
class Sink {
 public:
  explicit Sink(const std::string& path) {
    if (path == "-") return;
    make_folders_for(path);
    file_.emplace(path);
  }

  void put(std::string_view bytes) { file_ ? file_->write(bytes) : write_standard_output(bytes); }
  void finish() {
    if (file_) file_->commit();
  }

 private:
  std::optional<AtomicFile> file_;
};

class TextWriter final : public NodeWriter {
 public:
  TextWriter(const std::string& path, ValueFormat format, std::string node)
      : format_(std::move(format)), node_(std::move(node)), sink_(path) {
    format_.load_labels();
    sink_.put(format_.prologue(node_));
  }

  void write(const TensorView& value, Layout layout, const ValueFormat::Context& context) override {
    sink_.put(format_.text(value, layout, context));
  }

  void finish() override {
    sink_.put(format_.epilogue(node_));
    sink_.finish();
  }

 private:
  ValueFormat format_;
  std::string node_;
  Sink sink_;
};

/// Writes each sequence as a matrix of floats, with a row of `dim` for each frame.
class MatrixWriter : public NodeWriter {
 public:
  explicit MatrixWriter(const Config& output) : size_(output.at("dim")) {}

  void write(const TensorView& value, Layout layout, const ValueFormat::Context& context) final {
    const int64_t width = layout == Layout::tensor ? 0 : element_count(value.shape.subspan(1));
    if (width != size_.integer_from(1))
      size_.reject(format("the node {} has {} values for each frame", quote(context.node), width));
    const Tensor values = Tensor::copy_of(value.values, value.dtype, {element_count(value.shape)}, DType::f32);
    const auto start = [&](size_t i) {
      return values.data<float>() +
             width * (layout == Layout::sequence ? value.sequence_starts[i] : static_cast<int64_t>(i));
    };
    for (size_t i = 0; i < context.keys.size(); ++i) write_matrix(context.keys[i], {start(i), start(i + 1)}, width);
  }

 private:
  virtual void write_matrix(const std::string& key, std::span<const float> values, int64_t width) = 0;

  Setting size_;
};

/// An archive, which Kaldicmd names as `ark:path`, or for text `ark,t:path`.
class KaldiWriter final : public MatrixWriter {
 public:
  KaldiWriter(const Config& output, const Setting& target)
      : MatrixWriter(output), is_text_(target.text().starts_with("ark,t:")), sink_(path_in(target)) {}

  void finish() override { sink_.finish(); }

 private:
  static std::string path_in(const Setting& target) {
    const std::string& text = target.text();
    if ((!text.starts_with("ark,t:") && !text.starts_with("ark:")) || text.find('|') != std::string::npos)
      target.reject("expected ark:PATH or ark,t:PATH, where the path - can be piped to a command");
    return portable_path(text.substr(text.find(':') + 1));
  }

  void write_matrix(const std::string& key, std::span<const float> values, int64_t width) override {
    sink_.put(loader::kaldi::matrix_entry(key, values, width, is_text_));
  }

  bool is_text_;
  Sink sink_;
};

/// A file for each sequence, at the paths that a script lists.
class HtkWriter final : public MatrixWriter {
 public:
  HtkWriter(const Config& output, Log& log)
      : MatrixWriter(output), script_(output.at(output.find_here("file") ? "file" : "scpFile").path()) {
    data::Lines lines(script_);
    const data::ListedPaths listed(script_, log.warner());
    while (const auto line = lines.next()) {
      if (!data::trimmed(*line).empty()) paths_.push_back(listed.find(data::trimmed(*line)));
    }
  }

  void finish() override {
    if (written_ < paths_.size())
      fail("{}: it lists {} paths, but there were {} sequences", script_, paths_.size(), written_);
  }

 private:
  void write_matrix(const std::string& key, std::span<const float> values, int64_t width) override {
    if (written_ == paths_.size()) fail("{}: it has no path for the sequence {}", script_, quote(key));
    write_file(paths_[written_++], loader::htk_bytes(values, width));
  }

  std::string script_;
  std::vector<std::string> paths_;
  size_t written_ = 0;
};

/// The best label of each frame, on a line of its own.
std::unique_ptr<NodeWriter> open_labels(const Config& output, const std::string& node) {
  const Attributes format{{"type", std::string("category")}, {"labelMappingFile", output.at("token").path()}};
  return std::make_unique<TextWriter>(output.at("file").path(), ValueFormat(format), node);
}

}  // namespace

Destination::Destination(const Config& command, Log& log) {
  if (command.flag("nodeUnitTest", false)) command.at("nodeUnitTest").reject("this release does not write gradients");
  if (const auto given = command.find("writer")) {
    const Config writer = given->section();
    enum Type : size_t { kHtk, kLabels };
    const size_t type =
        writer.at("writerType").choice({"HTKMLFWriter", "LUSequenceWriter", "Kaldi2Reader", "KaldiWriter"});
    for (const Config& output : loader::sections_with(writer, {"file", "scpFile", "Kaldicmd"})) {
      loader::accept_hints(output, {type == kLabels ? "token" : "dim", "type"});
      if (type > kLabels) is_standard_output |= output.at("Kaldicmd").text().ends_with(":-");
    }
    description = "the files that the writer lists";
    open = [writer, type, &log](const std::string& node) -> std::unique_ptr<NodeWriter> {
      const Config output = writer.at(node).section();
      if (type == kHtk) return std::make_unique<HtkWriter>(output, log);
      return type == kLabels ? open_labels(output, node) : std::make_unique<KaldiWriter>(output, output.at("Kaldicmd"));
    };
    return;
  }
  const std::string path = command.at("outputPath").path();
  const ValueFormat format(command);
  Keys(command, log)
      .need(!command.flag("writeSequenceKey", false) || format.shows_keys(), {"writeSequenceKey"},
            "unless the format has %k, as in format = { sequencePrologue = \"%k \" }");
  description = path + "*";
  is_standard_output = path == "-";
  open = [=](const std::string& node) {
    std::string suffix = node;
    std::ranges::replace(suffix, '/', '_');
    return std::make_unique<TextWriter>(path == "-" ? path : path + "." + suffix, format, node);
  };
}

}  // namespace cntk::sgd
