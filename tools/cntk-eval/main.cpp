#include <fmt/base.h>

#include <algorithm>
#include <future>

#include "base/inputs.h"
#include "base/program.h"
#include "data/formats/paths.h"
#include "input/input.h"
#include "input/messages.h"
#include "reports.h"
#include "writer.h"

namespace cntk::scoring {
namespace {

using input::Input;
using input::Port;

std::vector<Port> described(const std::vector<cntk_port>& ports) {
  std::vector<Port> all;
  all.reserve(ports.size());
  for (const cntk_port& port : ports)
    all.push_back({port.name,
                   port.uid,
                   {port.shape, port.shape + port.rank},
                   dtype_of(port.type),
                   static_cast<Port::Layout>(port.layout)});
  return all;
}

input::Purpose purpose_of(const Options& options, const eval::Model& model, const Classes& first) {
  const auto network = [&options, read = std::make_shared<std::optional<eval::Network>>()] {
    return *read ? **read : read->emplace(options.model, options.load.plugins);
  };
  input::Purpose purpose{.inputs = described(model.inputs()),
                         .prefers_sequences = options.batch > 0,
                         .producer = [network] { return network().producer(); },
                         .optional_inputs = described(model.optional_inputs()),
                         .headings = [network](const std::string& input) { return network().headings(input); }};
  if (!options.labels.empty()) purpose.labels = first.labels_called(options.labels);
  return purpose;
}

/// Large enough to keep a device busy, and small enough that the batches in flight take little memory.
data::BatchLimit limit_for(const Options& options, const eval::Model& model, const Input& input) {
  constexpr int64_t kValues = 1 << 21;
  constexpr int64_t kSequences = 1024;
  constexpr int64_t kRows = 1 << 14;
  // An integer is mostly an index, which the model turns into a vector.
  constexpr int64_t kValuesPerInteger = 256;
  if (options.bench) return {};
  const std::vector<Port> inputs = described(model.inputs());
  int64_t row_size = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const int64_t size = input.sample_sizes[i];
    if (size < 0) return {.sequences = 1};
    if (inputs[i].dtype == DType::i64 || inputs[i].dtype == DType::i32) row_size += size * kValuesPerInteger;
    if (!input.reader) row_size += size;
  }
  if (options.batch > 0) return {.sequences = options.batch};
  for (const Port& port : described(model.outputs()))
    row_size += std::max<int64_t>(data::StreamRequest{.sample = port.sample()}.size(), 0);
  return {kSequences, std::clamp<int64_t>(kValues / row_size, 1, kRows), kValues};
}

std::unique_ptr<Writer> open_writer(const Options& options, const eval::Model& model,
                                    const std::vector<Classes>& classes) {
  // The library has read these, and our readers note their own.
  note_input(options.model);
  for (const std::string& plugin : options.load.plugins) note_input(plugin);
  OutputNames names;
  for (const Classes& each : classes) names.classes.push_back(each.names());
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
void score_sequences(const Input& input, const data::BatchLimit& limit, Scorer& scorer, Writer& writer,
                     ProgressBar& progress) {
  const auto start_reading = [&] { return std::async(std::launch::async, [&] { return input.reader->read(limit); }); };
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

/// In batches, if each row gets the result that it would get among all the others.
void score_arrays(const Input& input, const eval::Model& model, const data::BatchLimit& limit, Scorer& scorer,
                  Writer& writer, ProgressBar& progress) {
  const std::vector<Port> ports = described(model.inputs());
  const int64_t rows = input.array_rows();
  const int64_t step = std::min(limit.sequences, limit.rows);
  const auto has_all_rows = [&](const Tensor& array) { return !array.extents().empty() && array.extents()[0] == rows; };
  if (rows <= step || !input.optional_arrays.empty() || !scorer.keeps_samples_apart() ||
      !std::ranges::all_of(input.arrays, has_all_rows))
    return writer.write(scorer.score(input.arrays));
  for (int64_t row = 0; row < rows; row += step) {
    const Scores scores = scorer.score(input.array_part(ports, row, step), row);
    writer.write(scores);
    progress.advance(scores.ids.size(), static_cast<double>(row + step) / static_cast<double>(rows));
  }
}

/// Returns the exit status.
int run(const Options& options) {
  eval::ModelOptions load = options.load;
  load.log = [](void* /*context*/, cntk_log_level level, const char* message) {
    if (level == CNTK_LOG_WARNING) std::fprintf(stderr, "note: %s\n", message);
  };
  const Stopwatch loading;
  const eval::Model model(options.model, load);
  const double load_seconds = loading.seconds();
  const std::vector<Classes> classes = classes_of(described(model.outputs()), options);
  const Input input = input::open_input(options.path, options.input, purpose_of(options, model, classes[0]));
  const data::BatchLimit limit = limit_for(options, model, input);
  const auto has_gaps = [&] { return input.reader && input.reader->left_out() > 0; };
  Scorer scorer(model, options, classes, input);

  if (options.bench) {
    const data::Batch batch = input.reader ? input.reader->read(limit) : data::Batch{};
    input.reader ? scorer.feed(batch) : scorer.feed(input.arrays);
    print_benchmark(scorer.session(), model, load_seconds, options.bench_seconds);
    if (!options.output.empty()) {
      const std::unique_ptr<Writer> writer = open_writer(options, model, classes);
      writer->write(input.reader ? scorer.score(batch) : scorer.score(input.arrays));
      writer->finish(has_gaps());
    }
  } else {
    const std::unique_ptr<Writer> writer = open_writer(options, model, classes);
    ProgressBar progress(options.output.empty() || options.output == "-");
    input.reader ? score_sequences(input, limit, scorer, *writer, progress)
                 : score_arrays(input, model, limit, scorer, *writer, progress);
    writer->finish(has_gaps());
  }

  if (options.session.profile) print_profile(scorer.session().profile());
  scorer.errors().print();
  return input.holds_images && has_gaps() ? 1 : 0;
}

}  // namespace
}  // namespace cntk::scoring

int main(int argc, char** argv) {
  const auto score = [&] {
    cntk::scoring::Options options;
    if (const std::optional<int> status = cntk::scoring::parse_command_line(argc, argv, options)) return *status;
    return cntk::scoring::run(options);
  };
  const auto report = [](const std::string& message) { std::fprintf(stderr, "cntk-eval: %s\n", message.c_str()); };
  return cntk::run_program(score, report, "; a smaller --batch or fewer --threads may help");
}
