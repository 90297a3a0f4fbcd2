#include "writers.h"

#include <algorithm>

#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "data/formats/lines.h"
#include "data/formats/paths.h"
#include "data/loader/htk_file.h"
#include "data/loader/source.h"
#include "sgd/keys.h"

namespace cntk::sgd {
namespace {

/// The path "-" is standard output.
class TextWriter final : public NodeWriter {
 public:
  TextWriter(const std::string& path, ValueFormat format, std::string node)
      : format_(std::move(format)), node_(std::move(node)) {
    format_.load_labels();
    if (path != "-") {
      make_folders_for(path);
      file_.emplace(path);
    }
    put(format_.prologue(node_));
  }

  void write(const TensorView& value, Layout layout, const ValueFormat::Context& context) override {
    put(format_.text(value, layout, context));
  }

  void finish() override {
    put(format_.epilogue(node_));
    if (file_) file_->commit();
  }

 private:
  void put(std::string_view text) { file_ ? file_->write(text) : write_standard_output(text); }

  ValueFormat format_;
  std::string node_;
  std::optional<AtomicFile> file_;
};

/// A file for each sequence, at the paths that a script lists.
class HtkWriter final : public NodeWriter {
 public:
  HtkWriter(std::string script, Setting size) : script_(std::move(script)), size_(std::move(size)) {
    data::Lines lines(script_);
    const data::ListedPaths listed(script_,
                                   [](const std::string& doubt) { fmt::print(stderr, "WARNING: {}\n", doubt); });
    while (const auto line = lines.next()) {
      if (!data::trimmed(*line).empty()) paths_.push_back(listed.find(data::trimmed(*line)));
    }
  }

  void write(const TensorView& value, Layout layout, const ValueFormat::Context& context) override {
    const int64_t width = layout == Layout::tensor ? 0 : element_count(value.shape.subspan(1));
    if (width != size_.integer())
      size_.reject(format("the node {} has {} values for each frame", quote(context.node), width));
    const Tensor values = Tensor::copy_of(value.values, value.dtype, {element_count(value.shape)}, DType::f32);
    const auto start = [&](size_t i) {
      return width * (layout == Layout::sequence ? value.sequence_starts[i] : static_cast<int64_t>(i));
    };
    for (size_t i = 0; i < context.keys.size(); ++i, ++written_) {
      if (written_ == paths_.size()) fail("{}: it has no path for the sequence {}", script_, quote(context.keys[i]));
      write_file(paths_[written_],
                 loader::htk_bytes({values.data<float>() + start(i), values.data<float>() + start(i + 1)}, width));
    }
  }

  void finish() override {
    if (written_ < paths_.size())
      fail("{}: it lists {} paths, but there were {} sequences", script_, paths_.size(), written_);
  }

 private:
  std::string script_;
  Setting size_;
  std::vector<std::string> paths_;
  size_t written_ = 0;
};

std::unique_ptr<NodeWriter> open_htk(const Config& output, const std::string& /*node*/) {
  return std::make_unique<HtkWriter>(output.at(output.find_here("file") ? "file" : "scpFile").path(), output.at("dim"));
}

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
    const bool is_htk = writer.at("writerType").choice({"HTKMLFWriter", "LUSequenceWriter"}) == 0;
    for (const Config& output : loader::sections_with(writer, {"file", "scpFile"}))
      loader::accept_hints(output, {is_htk ? "dim" : "token", "type"});
    description = "the files that the writer lists";
    open = [=](const std::string& node) { return (is_htk ? open_htk : open_labels)(writer.at(node).section(), node); };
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
