#include <fmt/base.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/inputs.h"
#include "base/output.h"
#include "base/program.h"
#include "converter/inspect.h"
#include "converter/verify.h"
#include "data/formats/numpy_files.h"
#include "data_set.h"
#include "formats/producer.h"
#include "options.h"

namespace cntk::converter {
namespace {

namespace fs = std::filesystem;

void report(const std::string& message) { std::fprintf(stderr, "cntk-convert: %s\n", message.c_str()); }

struct Job {
  fs::path source;
  fs::path result;
  bool was_found = false;  ///< in a folder, so it need not be a model
};

std::vector<Job> jobs_of(const Options& options) {
  constexpr std::array kExtensions{".native", ".onnx", ".plan", ".model"};
  const std::string extension = kExtensions[static_cast<size_t>(options.settings.format)];
  const fs::path output = options.output;
  const bool fills_folder = options.models.size() > 1 || fs::is_directory(output) || !output.has_filename();
  // The old extension stays, because CNTK numbers its epochs there.
  const auto result_for = [&](const fs::path& name) {
    return output / (name.extension() == extension ? name.string() : name.string() + extension);
  };

  std::vector<Job> jobs;
  for (const fs::path model : options.models) {
    if (!fs::is_directory(model)) {
      jobs.push_back({model, fills_folder ? result_for(model.filename()) : output});
      continue;
    }
    if (!options.weights.empty() || !options.dot.empty())
      fail("{}: --weights and --dot take one model, not a folder", model.string());
    std::set<fs::path> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(model)) {
      if (entry.is_regular_file()) files.insert(entry.path());
    }
    if (files.empty()) fail("{}: the folder is empty", model.string());
    for (const fs::path& file : files) jobs.push_back({file, result_for(file.lexically_relative(model)), true});
  }
  return jobs;
}

void write_weights(const std::vector<std::pair<std::string, Tensor>>& weights, const std::string& path) {
  std::vector<data::ArraySource> arrays;
  arrays.reserve(weights.size());
  for (const auto& [name, values] : weights) arrays.push_back(data::array_source(name, values));
  data::write_npz(path, std::move(arrays));
}

class Run {
 public:
  explicit Run(const Options& options) : options_(options), jobs_(jobs_of(options)) {
    for (const Job& job : jobs_) note_input(job.source);
    note_input(options.verify.value_or(""));
    note_input(options.calibration);
    for (const std::string& plugin : options.settings.plugins) note_input(plugin);
  }

  /// One failure does not stop the other models, unless nothing more can be said of them.
  int all() {
    int status = 0;
    for (const Job& job : jobs_) {
      status |= run_program([&] { return one(job), 0; }, report, ", for " + job.source.string());
      if (std::ferror(stdout) != 0) break;
    }
    return status;
  }

 private:
  void one(const Job& job) {
    const MappedFile file(job.source);
    if (job.was_found && (!looks_like_a_model(file.bytes()) || job.source.extension() == ".ckp"))
      return fmt::print(stderr, "{}: skipped; it is not a model\n", job.source.string());
    with_context(job.source, [&] {
      const ModelSource source =
          with_plugins(read_source(file.bytes(), side_files_of(job.source)), options_.settings.plugins);
      const std::vector<std::string>& nodes = options_.settings.nodes;
      if (options_.info) {
        const std::string title = jobs_.size() > 1 && !options_.json ? job.source.string() + "\n" : "";
        write_standard_output(title + describe(source, nodes, options_.json));
      }
      if (!options_.weights.empty()) write_weights(weights_of(source, nodes), claim(options_.weights, job));
      if (!options_.dot.empty()) write_file(claim(options_.dot, job), to_dot(source, nodes));
      if (!options_.output.empty()) convert_one(job, source);
    });
  }

  /// Refuses a path that is a source, or that this run has written.
  std::string claim(const fs::path& path, const Job& job) {
    std::error_code ignored;
    if (fs::equivalent(path, job.source, ignored)) {
      if (path != job.result) fail("{} is a source, and would be overwritten", path.string());
      if (!options_.overwrite) fail("{} is a source; give --overwrite to replace it", path.string());
      forget_input(path);
    }
    check_may_replace(path);
    std::error_code unresolved;  // as a pipe is
    if (!claimed_.insert(fs::weakly_canonical(path, unresolved)).second && !unresolved)
      fail("{} has just been written for another model", path.string());
    return path;
  }

  /// Empty without --verify.
  std::optional<DataSet> data_to_verify_on(const ModelSource& source) const {
    if (!options_.verify) return std::nullopt;
    if (options_.verify->empty()) return seeded_data(source, options_.settings.nodes);
    return data_set_in(*options_.verify, options_.input, producer_of(source));
  }

  void convert_one(const Job& job, const ModelSource& source) {
    claim(job.result, job);
    Settings settings = options_.settings;
    const std::optional<DataSet> checks = data_to_verify_on(source);
    settings.calibrates = !options_.calibration.empty();
    settings.samples =
        settings.calibrates ? data_set_in(options_.calibration, options_.input, producer_of(source)) : checks;
    const Artifact result = convert(source, settings, unused_data_name(job.result));
    const std::string verdict =
        settings.samples ? compare(source, result, settings, checks.value_or(*settings.samples), checks.has_value())
                         : "";

    result.write(job.result);
    write_standard_output(cntk::format("{} ({}, {} {}) -> {}{}\n", job.source.string(), source.format,
                                       source.format == "ONNX" ? "opset" : "version", source.version,
                                       job.result.string(), verdict));
    for (const std::string& note : result.notes) fmt::print(stderr, "  {}\n", note);
  }

  const Options& options_;
  std::vector<Job> jobs_;
  std::set<fs::path> claimed_;
};

}  // namespace
}  // namespace cntk::converter

int main(int argc, char** argv) {
  const auto convert = [&] {
    cntk::converter::Options options;
    if (const std::optional<int> status = cntk::converter::parse_command_line(argc, argv, options)) return *status;
    return cntk::converter::Run(options).all();
  };
  return cntk::run_program(convert, cntk::converter::report);
}
