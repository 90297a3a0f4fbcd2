#include <fmt/base.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/output.h"
#include "base/program.h"
#include "converter/inspect.h"
#include "converter/verify.h"
#include "data/formats/numpy_files.h"
#include "data_set.h"
#include "options.h"

namespace cntk::converter {
namespace {

void report(const std::string& message) { std::fprintf(stderr, "cntk-convert: %s\n", message.c_str()); }

struct Job {
  std::string source;
  std::string result;
  bool was_found = false;  ///< in a folder, so it need not be a model
};

/// Their paths from `top`, in order. Links to folders are not followed.
void add_files(const std::string& top, const std::string& below, std::vector<std::string>& files) {
  const std::string folder = below.empty() ? top : join_paths(top, below);
  const auto entries = list_folder(folder);
  if (!entries) fail("{}: can't be read: {}", folder, last_system_error());
  for (const FolderEntry& entry : *entries) {
    if (entry.kind == FileKind::regular) files.push_back(join_paths(below, entry.name));
    if (entry.kind == FileKind::folder && !entry.is_link) add_files(top, join_paths(below, entry.name), files);
  }
}

std::vector<Job> jobs_of(const Options& options) {
  constexpr std::array kExtensions{".native", ".onnx", ".plan", ".model"};
  const std::string extension = kExtensions[static_cast<size_t>(options.settings.format)];
  const std::string& output = options.output;
  const bool fills_folder = options.models.size() > 1 || is_folder(output) || file_name_of(output).empty();
  // The old extension stays, because CNTK numbers its epochs there.
  const auto result_for = [&](const std::string& name) {
    return join_paths(output, file_extension_of(name) == extension ? name : name + extension);
  };

  std::vector<Job> jobs;
  for (const std::string& model : options.models) {
    if (!is_folder(model)) {
      jobs.push_back({model, fills_folder ? result_for(file_name_of(model)) : output});
      continue;
    }
    if (!options.weights.empty() || !options.dot.empty())
      fail("{}: --weights and --dot take one model, not a folder", model);
    std::vector<std::string> files;
    add_files(model, "", files);
    if (files.empty()) fail("{}: the folder is empty", model);
    for (const std::string& file : files) jobs.push_back({join_paths(model, file), result_for(file), true});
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
      status |= run_program([&] { return one(job), 0; }, report, ", for " + job.source);
      if (std::ferror(stdout) != 0) break;
    }
    return status;
  }

 private:
  void one(const Job& job) {
    const MappedFile file(job.source);
    if (job.was_found && (!looks_like_a_model(file.bytes()) || file_extension_of(job.source) == ".ckp"))
      return fmt::print(stderr, "{}: skipped; it is not a model\n", job.source);
    with_context(job.source, [&] {
      const ModelSource source =
          with_plugins(read_source(file.bytes(), side_files_of(job.source)), options_.settings.plugins);
      const std::vector<std::string>& nodes = options_.settings.nodes;
      if (options_.info) {
        const std::string title = jobs_.size() > 1 && !options_.json ? job.source + "\n" : "";
        write_standard_output(title + describe(source, nodes, options_.json));
      }
      if (!options_.weights.empty()) write_weights(weights_of(source, nodes), claim(options_.weights, job));
      if (!options_.dot.empty()) write_file(claim(options_.dot, job), to_dot(source, nodes));
      if (!options_.output.empty()) convert_one(job, source);
    });
  }

  /// Refuses a path that is a source, or that this run has written.
  std::string claim(const std::string& path, const Job& job) {
    if (is_same_file(path, job.source)) {
      if (path != job.result) fail("{} is a source, and would be overwritten", path);
      if (!options_.overwrite) fail("{} is a source; give --overwrite to replace it", path);
      forget_input(path);
    }
    check_may_replace(path);
    const std::string resolved = resolved_path(path);  // A pipe has none.
    if (!resolved.empty() && !claimed_.insert(resolved).second)
      fail("{} has just been written for another model", path);
    return path;
  }

  /// Empty without --verify.
  std::optional<DataSet> data_to_verify_on(const ModelSource& source) const {
    if (!options_.verify) return std::nullopt;
    if (options_.verify->empty()) return seeded_data(source, options_.settings.nodes);
    return data_set_in(*options_.verify, options_.input, source);
  }

  void convert_one(const Job& job, const ModelSource& source) {
    claim(job.result, job);
    Settings settings = options_.settings;
    const std::optional<DataSet> checks = data_to_verify_on(source);
    settings.calibrates = !options_.calibration.empty();
    settings.samples = settings.calibrates ? data_set_in(options_.calibration, options_.input, source) : checks;
    const Artifact result = convert(source, settings, unused_data_name(job.result));
    const std::string verdict =
        settings.samples ? compare(source, result, settings, checks.value_or(*settings.samples), checks.has_value())
                         : "";

    result.write(job.result);
    write_standard_output(cntk::format("{} ({}, {} {}) -> {}{}\n", job.source, source.format,
                                       source.format == "ONNX" ? "opset" : "version", source.version, job.result,
                                       verdict));
    for (const std::string& note : result.notes) fmt::print(stderr, "  {}\n", note);
  }

  const Options& options_;
  std::vector<Job> jobs_;
  std::set<std::string> claimed_;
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
