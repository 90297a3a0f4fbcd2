#include <fmt/base.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "converter/inspect.h"
#include "converter/verify.h"
#include "options.h"

namespace cntk::converter {
namespace {

namespace fs = std::filesystem;

struct Job {
  fs::path source;
  fs::path result;
  bool was_found = false;  ///< in a folder, so it need not be a model
};

std::vector<Job> jobs_of(const Options& options) {
  constexpr std::array kExtensions{".native", ".onnx", ".plan"};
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

class Run {
 public:
  explicit Run(const Options& options) : options_(options), jobs_(jobs_of(options)) {}

  /// One failure does not stop the other models.
  int all() {
    int status = 0;
    for (const Job& job : jobs_) {
      try {
        one(job);
      } catch (const std::exception& error) {
        fmt::print(stderr, "cntk-convert: {}\n", error.what());
        status = kFailed;
      }
    }
    return status;
  }

 private:
  void one(const Job& job) {
    const MappedFile file(job.source);
    if (job.was_found && (!looks_like_a_model(file.bytes()) || job.source.extension() == ".ckp"))
      return fmt::print(stderr, "{}: skipped; it is not a model\n", job.source.string());
    with_context(job.source, [&] {
      const Source source =
          with_plugins(read_source(file.bytes(), side_files_of(job.source)), options_.settings.plugins);
      const std::vector<std::string>& nodes = options_.settings.nodes;
      if (options_.info)
        fmt::print("{}{}", jobs_.size() > 1 && !options_.json ? job.source.string() + "\n" : "",
                   describe(source, nodes, options_.json));
      if (!options_.weights.empty()) write_weights(source, nodes, claim(options_.weights, job, false));
      if (!options_.dot.empty()) write_file(claim(options_.dot, job, false), to_dot(source, nodes));
      if (!options_.output.empty()) convert_one(job, source);
    });
  }

  /// Refuses a path that is a source, or that this run has written.
  std::string claim(const fs::path& path, const Job& job, bool may_replace_source) {
    for (const Job& other : jobs_) {
      std::error_code ignored;
      if (!fs::equivalent(path, other.source, ignored) || (may_replace_source && &other == &job)) continue;
      fail("{} is a source{}", path.string(),
           &other == &job && path == job.result ? "; give --overwrite to replace it" : ", and would be overwritten");
    }
    if (!claimed_.insert(fs::weakly_canonical(path)).second)
      fail("{} has just been written for another model", path.string());
    return path;
  }

  static void write_file(const std::string& path, std::string_view bytes) {
    AtomicFile file(path);
    file.write(bytes);
    file.commit();
  }

  /// What ends the line about a conversion.
  std::string verdict_on(const Source& source, const Artifact& result) const {
    const Settings& settings = options_.settings;
    const std::string data = options_.verify.value_or("");
    if (settings.precision != DType::i8)
      return options_.verify
                 ? cntk::format("; the largest difference is {:.2g}", verify(source, result, settings, data))
                 : "";
    std::string lines;
    for (const std::string& line : measure_loss(source, result, settings, data.empty() ? settings.calibration : data))
      lines += "\n  " + line;
    return lines;
  }

  void convert_one(const Job& job, const Source& source) {
    claim(job.result, job, options_.overwrite);
    // Data under a name that an earlier result may still refer to could not be replaced together with that result.
    fs::path data = job.result.string() + ".data";
    for (int copy = 2; fs::exists(job.result) && fs::exists(data); ++copy)
      data = cntk::format("{}.data{}", job.result.string(), copy);
    const Artifact result = convert(source, options_.settings, data.filename());
    const std::string verdict = verdict_on(source, result);

    if (job.result != options_.output) fs::create_directories(job.result.parent_path());
    AtomicFile file(job.result);
    file.write(result.model);
    if (!result.data.empty()) write_file(claim(data, job, false), result.data);
    file.commit();
    fmt::print("{} ({}, {} {}) -> {}{}\n", job.source.string(), source.format,
               source.format == "ONNX" ? "opset" : "version", source.version, job.result.string(), verdict);
    std::fflush(stdout);
    for (const std::string& note : result.notes) fmt::print(stderr, "  {}\n", note);
  }

  const Options& options_;
  std::vector<Job> jobs_;
  std::set<fs::path> claimed_;
};

}  // namespace
}  // namespace cntk::converter

int main(int argc, char** argv) {
  try {
    cntk::converter::Options options;
    if (const std::optional<int> status = cntk::converter::parse_command_line(argc, argv, options)) return *status;
    return cntk::converter::Run(options).all();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cntk-convert: %s\n", error.what());
    return cntk::converter::kFailed;
  }
}
