#include <fmt/base.h>

#include <filesystem>
#include <future>

#include "base/program.h"
#include "data/formats/paths.h"
#include "reports.h"
#include "writer.h"

namespace cntk::scoring {
namespace {

std::unique_ptr<Writer> open_writer(const Options& options, const eval::Model& model) {
  for (const std::string& source : {options.input, options.model, options.class_names}) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(source, ignored) &&
        std::filesystem::equivalent(source, options.output, ignored)) {
      fail("{}: the output would overwrite this file, which is being read", source);
    }
  }
  OutputNames names{.classes = options.csv.class_names};
  for (const cntk_port& port : model.outputs()) {
    names.nodes.emplace_back(port.name);
    names.are_half.push_back(port.declared_type == CNTK_TYPE_FLOAT16 && options.load.precision != CNTK_TYPE_FLOAT32);
  }
  const std::string extension = data::extension_of(options.output);
  return (extension == ".npz"   ? open_npz
          : extension == ".csv" ? open_csv
                                : open_jsonl)(options.output, std::move(names));
}

/// While one batch is scored, the next is read and the last is written.
void score_all(const Input& input, Scorer& scorer, Writer& writer, ProgressBar& progress) {
  const auto start_reading = [&] {
    return std::async(std::launch::async, [&] { return input.reader->read(input.limit); });
  };
  std::future<void> writing;
  for (std::future<data::Batch> reading = start_reading();;) {
    const data::Batch batch = reading.get();
    if (batch.size() == 0) break;
    const double share_done = input.reader->progress();
    reading = start_reading();
    Scores scores = scorer.score(batch);
    if (writing.valid()) writing.get();
    writing = std::async(std::launch::async, [&writer, finished = std::move(scores)] { writer.write(finished); });
    progress.advance(batch.size(), share_done);
  }
  if (writing.valid()) writing.get();
}

void run(Options& options) {
  if (!options.class_names.empty())
    options.images.class_names = options.csv.class_names = data::read_class_names(options.class_names);
  const Stopwatch loading;
  const eval::Model model(options.model, options.load);
  const double load_seconds = loading.seconds();
  if (options.load.precision != CNTK_TYPE_DEFAULT && options.load.precision != model.precision()) {
    fmt::print(stderr, "note: {} has no half precision, so it computes in fp32\n", model.device());
  }
  const Input input = open_input(options, model);
  Scorer scorer(model, options, input.name);

  if (options.bench) {
    const data::Batch batch = input.reader ? input.reader->read(input.limit) : data::Batch{};
    input.reader ? scorer.feed(batch) : scorer.feed(input.whole);
    print_benchmark(scorer.session(), model, load_seconds, options.bench_seconds);
    if (!options.output.empty()) {
      const std::unique_ptr<Writer> writer = open_writer(options, model);
      writer->write(input.reader ? scorer.score(batch) : scorer.score(input.whole));
      writer->finish();
    }
  } else {
    const std::unique_ptr<Writer> writer = open_writer(options, model);
    ProgressBar progress(options.output.empty() || options.output == "-");
    input.reader ? score_all(input, scorer, *writer, progress) : writer->write(scorer.score(input.whole));
    writer->finish();
  }

  if (options.session.profile) print_profile(scorer.session().profile());
  if (scorer.labelled() > 0) {
    fmt::print(stderr, "errors: {} of {} ({:.3f}%)\n", scorer.errors(), scorer.labelled(),
               100 * static_cast<double>(scorer.errors()) / static_cast<double>(scorer.labelled()));
  }
}

}  // namespace
}  // namespace cntk::scoring

int main(int argc, char** argv) {
  const auto score = [&] {
    cntk::scoring::Options options;
    if (const std::optional<int> status = cntk::scoring::parse_command_line(argc, argv, options)) return *status;
    cntk::scoring::run(options);
    return 0;
  };
  const auto report = [](const std::string& message) { std::fprintf(stderr, "cntk-eval: %s\n", message.c_str()); };
  return cntk::run_program(score, report, "; a smaller --batch or fewer --threads may help");
}
