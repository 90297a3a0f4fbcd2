#pragma once

#include "base/file_lock.h"
#include "checkpoint/checkpoint.h"
#include "formats/cntk/network.h"

namespace cntk::sgd {

/// The models and checkpoints of one training run. With modelPath M, they are M.N and M.N.ckp after N epochs, M and
/// M.ckp after the last, and M.partial.ckp within an epoch.
///
/// Each file appears whole, a checkpoint before its model, and an old one goes only once its successor is there. So at
/// every moment the files describe a point that the run has passed through.
class RunFiles {
 public:
  /// Without `epochs`, it is for looking at a run of any length.
  explicit RunFiles(std::string model_path, int64_t epochs = INT64_MAX, bool keeps_checkpoints = false)
      : final_(std::move(model_path)), epochs_(epochs), keeps_checkpoints_(keeps_checkpoints) {}

  /// A point from which the run can go on.
  struct Point {
    std::string model;
    int64_t epochs = 0;
    /// Empty if none of ours goes with the model.
    std::optional<Checkpoint> checkpoint;
  };

  /// The furthest point with a checkpoint, or failing that the furthest model. It may lie within an epoch.
  std::optional<Point> latest() const;
  Point after(int64_t epochs) const;

  /// Whether the final model was left by an earlier run than the one whose checkpoints are there.
  bool is_final_model_stale() const;

  /// Makes the folder, and keeps other runs away while the result lasts. Fails if one is under way.
  std::unique_ptr<FileLock> lock() const;
  /// Makes the files this run's to replace, whoever has read them so far. Fails if one is something else, such as data.
  void take_over() const;
  /// Fails now, and not hours later, if a model after so many epochs can't be written.
  void check_writable(int64_t epochs_done) const;
  /// Removes the checkpoints of an earlier run, so that its models are not taken for this one's.
  void forget() const;
  /// Between epochs. Returns the model's path.
  std::string save(const Network& network, const Progress& progress, Checkpoint::Tensors state) const;
  /// Within an epoch. Returns the checkpoint's path.
  std::string save_partial(const Network& network, const Progress& progress, Checkpoint::Tensors state) const;
  void save_best(const Network& network, const std::string& criterion) const;
  /// Removes what the run has written since the epoch of `progress`, and gives that epoch's model a new checkpoint.
  void go_back(const Progress& progress, Checkpoint::Tensors state, int64_t reached) const;

  const std::string& final_model() const { return final_; }
  std::string model_after(int64_t epochs) const;
  std::string best_model(const std::string& criterion) const { return final_ + "_" + criterion; }

 private:
  std::string partial() const { return final_ + ".partial.ckp"; }
  /// Each N for which M.N`suffix` exists, falling.
  Ints numbered(std::string_view suffix) const;

  std::string final_;
  int64_t epochs_;
  bool keeps_checkpoints_;
};

/// The point's model, with the parameters of its checkpoint if that has any.
Network load_point(const RunFiles::Point& point);

}  // namespace cntk::sgd
