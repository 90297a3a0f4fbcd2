#include "action.h"
#include "base/file.h"
#include "loop/files.h"
#include "loop/keys.h"
#include "loop/models.h"
#include "loop/scorer.h"
#include "loop/tracer.h"

namespace cntk::loop {
namespace {

/// The text of one node: in the file `path`.`node`, or on standard output if the path is "-".
class Output {
 public:
  Output(const std::string& path, std::string node) : name(std::move(node)) {
    if (path == "-") return;
    std::string suffix = name;
    std::ranges::replace(suffix, '/', '_');
    make_folders_for(path);
    file_ = std::make_unique<AtomicFile>(path + "." + suffix);
  }

  void write(std::string_view text) {
    if (file_) return file_->write(text);
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
      fail("standard output: can't be written: {}", last_system_error());
  }
  void commit() {
    if (file_) file_->commit();
  }

  std::string name;

 private:
  std::unique_ptr<AtomicFile> file_;
};

const Config& with_output_path(const Config& command) {
  if (const auto writer = command.find("writer"))
    writer->reject("this release has no writers; give outputPath instead");
  if (command.flag("nodeUnitTest", false)) command.at("nodeUnitTest").reject("this release does not write gradients");
  return command;
}

class Write final : public Action {
 public:
  Write(const Config& command, Log& log)
      : log_(log),
        keys_(with_output_path(command), log),
        machine_(command),
        source_(command, machine_.precision()),
        reader_(command.at("reader"), feeding::ReaderSettings::Purpose::writing, log.warner()),
        names_(command.find("outputNodeNames")),
        path_(command.at("outputPath").path()),
        stretch_(
            feeding::Stretch::first(keys_.integer("epochSize", 0), keys_.sizes("minibatchSize", {{kUsualSize}}).at(0))),
        format_(command),
        tracer_(command) {
    keys_.need(!command.flag("writeSequenceKey", false) || format_.shows_keys(), {"writeSequenceKey"},
               "unless the format has %k, as in format = { sequencePrologue = \"%k \" }");
  }

  void check() override {
    const std::optional<Network> network = source_.get_if_written(log_);
    if (!network) return;
    check_reader(reader_, *network, outputs_of(*network));
    log_summary(*network, outputs_of(*network), log_);
  }

  void run() override {
    const Network network = source_.get(log_);
    std::vector<int> nodes = outputs_of(network);
    format_.load_labels();
    std::vector<Output> outputs;
    for (const int node : nodes) outputs.emplace_back(path_, unique_name(network, node));
    for (const int node : tracer_.attach(network, nodes)) nodes.push_back(node);
    Feeder feeder(reader_, network, nodes, machine_.threads());
    Scorer scorer(network, nodes, machine_, log_);

    for (Output& output : outputs) output.write(format_.prologue(output.name));
    ValueFormat::Context context;
    int64_t samples = 0;
    feeding::Prefetcher minibatches = feeder.read({}, stretch_);
    for (; const auto minibatch = minibatches.next(); ++context.minibatch) {
      scorer.run(feeder, *minibatch);
      tracer_.log([&](size_t index) { return scorer.value(outputs.size() + index); }, nullptr, log_);
      context.keys = minibatch->batch.ids;
      for (size_t i = 0; i < outputs.size(); ++i) {
        context.node = outputs[i].name;
        outputs[i].write(format_.text(scorer.value(i), scorer.port(i).layout, context));
      }
      context.first_sequence += std::ssize(context.keys);
      samples += minibatch->samples;
      if (path_ != "-") log_.show_progress("Writing", fraction_done(*minibatch, stretch_));
    }
    for (Output& output : outputs) {
      output.write(format_.epilogue(output.name));
      output.commit();
    }
    log_.line(format("Written to {}*", path_));
    log_.line(format("Total Samples Evaluated = {}", samples));
  }

 private:
  static constexpr int64_t kUsualSize = 2048;

  std::vector<int> outputs_of(const Network& network) const {
    std::vector<int> named = nodes_named(network, names_);
    return named.empty() ? default_outputs(network) : named;
  }

  Log& log_;
  Keys keys_;
  Machine machine_;
  ModelSource source_;
  feeding::ReaderSettings reader_;
  std::optional<Setting> names_;
  std::string path_;
  feeding::Stretch stretch_;
  ValueFormat format_;
  Tracer tracer_;
};

}  // namespace

std::unique_ptr<Action> make_write(const Config& command, Context& context) {
  return std::make_unique<Write>(command, context.log);
}

}  // namespace cntk::loop
