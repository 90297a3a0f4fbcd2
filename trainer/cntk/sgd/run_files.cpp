#include "sgd/run_files.h"

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "base/output.h"
#include "base/text.h"
#include "checkpoint/checksum.h"
#include "converter/artifact.h"
#include "sgd/models.h"

namespace cntk::sgd {
namespace {

uint32_t checksum_of_file(const std::string& path) { return crc32c(MappedFile(path).bytes()); }

std::optional<Checkpoint> checkpoint_for(const std::string& model, const std::string& path) {
  if (!file_exists(model) || !is_checkpoint(path)) return std::nullopt;
  Checkpoint checkpoint = read_checkpoint(path);
  if (checkpoint.model_checksum != checksum_of_file(model)) return std::nullopt;
  return checkpoint;
}

/// CNTK's own checkpoints are left alone, and so are those that someone has made read-only.
void remove_checkpoint(const std::string& path) {
  if (is_checkpoint(path) && !is_read_only(path)) remove_file(path);
}

/// The run has read its own files, and is meant to replace them.
std::string own(const std::string& path) {
  forget_input(path);
  return path;
}

std::vector<std::string> names_beside(const std::string& path) {
  const std::string folder = parent_of(absolute_path(path));
  const auto entries = list_folder(folder);
  // Going on as if there were no models would train afresh, over them.
  if (!entries && (errno == EACCES || errno == EIO)) fail("{}: can't be listed: {}", folder, last_system_error());
  std::vector<std::string> names;
  if (entries) std::ranges::transform(*entries, std::back_inserter(names), &FolderEntry::name);
  return names;
}

/// Whether `name` is one of the run's files under the name that it has while it waits: M[.N][.ckp].<thread>.partial.
bool is_unfinished(std::string name, const std::string& model) {
  const auto drop_number = [&] {
    const std::string extension = file_extension_of(name);
    if (name == model || extension.size() < 2 || extension.find_first_not_of("0123456789", 1) != std::string::npos)
      return false;
    name.resize(name.size() - extension.size());
    return true;
  };
  const auto drop = [&](std::string_view extension) {
    if (name == model || file_extension_of(name) != extension) return false;
    name.resize(name.size() - extension.size());
    return true;
  };
  if (!drop(".partial") || !drop_number()) return false;
  if (!drop(".ckp") || !drop(".partial")) drop_number();
  return name == model;
}

}  // namespace

std::string RunFiles::model_after(int64_t epochs) const {
  return epochs == epochs_ ? final_ : cntk::format("{}.{}", final_, epochs);
}

Ints RunFiles::numbered(std::string_view suffix) const {
  const std::string stem = file_name_of(final_) + ".";
  Ints numbers;
  for (const std::string& name : names_beside(final_)) {
    int64_t number = -1;
    if (name.starts_with(stem)) std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
    if (number >= 0 && number < epochs_ && name == cntk::format("{}{}{}", stem, number, suffix))
      numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater{});
  return numbers;
}

RunFiles::Point RunFiles::after(int64_t epochs) const {
  const std::string model = model_after(epochs);
  Point point{model, epochs, checkpoint_for(model, model + ".ckp")};
  // The pair has been copied here from elsewhere.
  if (point.checkpoint && epochs != epochs_ && point.checkpoint->progress.epochs != epochs) point.checkpoint.reset();
  return point;
}

std::optional<RunFiles::Point> RunFiles::latest() const {
  Point point = after(epochs_);
  // The final model may be that of a run with fewer epochs.
  if (point.checkpoint) point.epochs = point.checkpoint->progress.epochs;
  const Ints models = numbered("");
  for (const int64_t epochs : models) {
    if (point.checkpoint && (epochs < point.epochs || point.checkpoint->progress.has_stopped)) break;
    if (Point other = after(epochs); other.checkpoint) point = std::move(other);
  }
  if (!file_exists(point.model)) {
    if (models.empty()) return std::nullopt;
    point = after(models[0]);
  }
  if (auto within = checkpoint_for(point.model, partial()); within && within->progress.epochs == point.epochs)
    point.checkpoint = std::move(within);
  return point;
}

bool RunFiles::is_final_model_stale() const {
  const auto has_checkpoint = [&](int64_t epochs) { return is_checkpoint(model_after(epochs) + ".ckp"); };
  return !has_checkpoint(epochs_) && std::ranges::any_of(numbered(".ckp"), has_checkpoint);
}

std::unique_ptr<FileLock> RunFiles::lock() const {
  if (is_folder(final_) || file_name_of(final_).empty()) fail("{}: modelPath must name a file, not a folder", final_);
  std::unique_ptr<FileLock> held = lock_run(final_);
  for (const std::string& name : names_beside(final_)) {
    if (is_unfinished(name, file_name_of(final_))) remove_file(join_paths(parent_of(final_), name));
  }
  return held;
}

void RunFiles::take_over() const {
  Ints all = numbered("");
  all.push_back(epochs_);
  for (const int64_t epochs : all) {
    const std::string model = model_after(epochs);
    if (!file_exists(model)) continue;
    if (const MappedFile file(model); !file.bytes().empty() && !looks_like_a_model(file.bytes()))
      fail("{}: training would replace this file, which is not a model; remove it, or choose another modelPath", model);
    if (epochs != epochs_ && file_exists(model + ".0"))
      fail("{}: this is the final model of another run, and training would replace it; choose another modelPath",
           model);
    forget_input(model);
  }
}

void RunFiles::check_writable(int64_t epochs_done) const {
  const AtomicFile never_committed(final_);
  for (const int64_t epochs : numbered("")) {
    if (epochs > epochs_done) check_may_replace(model_after(epochs));
  }
}

void RunFiles::forget() const {
  // The earlier run may have been a longer one.
  std::vector<std::string> paths{partial(), final_ + ".ckp"};
  for (const int64_t epochs : RunFiles(final_).numbered(".ckp"))
    paths.push_back(cntk::format("{}.{}.ckp", final_, epochs));
  std::erase_if(paths, [](const std::string& path) { return !is_checkpoint(path); });
  for (const std::string& path : paths) check_may_replace(own(path));
  for (const std::string& path : paths) remove_file(path);
}

std::string RunFiles::save(const Network& network, const Progress& progress, Checkpoint::Tensors state) const {
  std::string path = progress.has_stopped ? final_ : model_after(progress.epochs);
  const converter::Artifact model = serialized(network, path);
  write_checkpoint(own(path + ".ckp"), {crc32c(model.model), progress, std::move(state)});
  model.write(own(path));

  remove_checkpoint(partial());
  // The next review of the rate may go back as far as the last.
  const int64_t reviewed = path == final_ ? INT64_MAX : progress.epochs - std::ssize(progress.recent_criteria);
  for (const int64_t epochs : keeps_checkpoints_ ? Ints{} : numbered(".ckp")) {
    if (epochs < reviewed) remove_checkpoint(model_after(epochs) + ".ckp");
  }
  return path;
}

std::string RunFiles::save_partial(const Network& network, const Progress& progress, Checkpoint::Tensors state) const {
  Checkpoint checkpoint{checksum_of_file(model_after(progress.epochs)), progress, std::move(state)};
  for (const NetworkNode& node : network.nodes) {
    if (node.operation == "Parameter") checkpoint.parameters[node.uid] = node.attributes.tensor("value");
  }
  write_checkpoint(own(partial()), checkpoint);
  return partial();
}

void RunFiles::save_best(const Network& network, const std::string& criterion) const {
  const std::string path = best_model(criterion);
  serialized(network, path).write(own(path));
}

void RunFiles::go_back(const Progress& progress, Checkpoint::Tensors state, int64_t reached) const {
  remove_checkpoint(partial());
  for (int64_t later = reached - 1; later > progress.epochs; --later) {
    if (!is_read_only(model_after(later))) remove_file(model_after(later));
    remove_checkpoint(model_after(later) + ".ckp");
  }
  const std::string model = model_after(progress.epochs);
  write_checkpoint(own(model + ".ckp"), {checksum_of_file(model), progress, std::move(state)});
}

Network load_point(const RunFiles::Point& point) {
  Network network = load_network(point.model);
  forget_input(point.model);
  for (NetworkNode& node : network.nodes) {
    if (point.checkpoint && point.checkpoint->parameters.contains(node.uid))
      node.attributes.set("value", point.checkpoint->parameters.at(node.uid));
  }
  return network;
}

}  // namespace cntk::sgd
