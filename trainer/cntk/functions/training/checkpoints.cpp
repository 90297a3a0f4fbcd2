// A trainer's checkpoints. schema/README.md lists what they hold.

#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"
#include "checkpoint/checkpoint.h"
#include "distributed/carried_state.h"
#include "distributed/world.h"
#include "formats/cntk_v2/reader.h"
#include "functions/files.h"
#include "training/combined_rule.h"
#include "training/trainer.h"
#include "training/v2_checkpoint.h"

namespace cntk::functions {
namespace {

using distributed::world;

constexpr std::string_view kStep = "step/";
constexpr std::string_view kWorkers = "workers/";

/// Another number of workers shares the sequences out differently, and so can't use what these have carried.
std::string worker_prefix(size_t rank, size_t count) { return format("worker {} of {}/", rank, count); }

/// In an order that depends only on the structure of the graph, as uids differ from run to run.
VariableList values_behind(const VariableList& roots) {
  VariableList leaves = Flattened(roots, Flattened::Use::linking).variables;
  std::erase_if(leaves, [](const VariablePtr& leaf) { return !leaf->has_value(); });
  return leaves;
}

void add_part(TrainStep::State& state, std::string_view prefix, const TrainStep::State& part) {
  for (const auto& [name, tensor] : part) state[std::string(prefix) + name] = tensor;
}

void check_fit(const Checkpoint& saved, const VariableList& leaves, const std::vector<LearnerPtr>& learners) {
  if (!saved.state.contains(note_name(0)))
    fail("cntk-train has written this checkpoint, and only it can go on from it");
  if (saved.parameters.size() != leaves.size())
    fail("it has {} parameters and constants, but the trainer has {}", saved.parameters.size(), leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    const auto found = saved.parameters.find(std::to_string(i));
    if (found == saved.parameters.end() || found->second.extents() != leaves[i]->type.shape)
      fail("it is that of another model: it has no value of the shape of {}", leaves[i]->shown());
  }
  for (size_t i = 0; i <= learners.size(); ++i) {
    const TrainStep::State part = part_of(saved.state, state_prefix(i));
    if (part.empty() != (i == learners.size())) fail("it is not that of a trainer with {} learners", learners.size());
    if (!part.empty()) learners[i]->check(part);
  }
}

}  // namespace

void Trainer::save_checkpoint(const std::string& path, const std::string& note) {
  const std::scoped_lock lock(mutex_);
  Checkpoint saved;
  if (workers_) add_part(saved.state, kWorkers, workers_->settle());
  const std::vector<std::string> notes = workers_ ? world().gather(note) : std::vector{note};
  TrainStep::State own = step_.own_state();
  if (notes.size() > 1) {
    for (size_t rank = 0; const TrainStep::State& carried : distributed::gather_carried(own))
      add_part(saved.state, worker_prefix(rank++, notes.size()), carried);
    std::erase_if(own, [](const auto& entry) { return entry.first.starts_with("carried/"); });
  }
  if (!workers_ || world().leads()) {
    for (size_t rank = 0; rank < notes.size(); ++rank)
      saved.state[note_name(rank)] =
          Tensor::copy_of(notes[rank].data(), DType::u8, {std::ssize(notes[rank])}, DType::u8);
    add_part(saved.state, kStep, own);
    for (size_t i = 0; i < learners_.size(); ++i) add_part(saved.state, state_prefix(i), learners_[i]->checkpoint());
    const VariableList leaves = values_behind(roots_);
    for (size_t i = 0; i < leaves.size(); ++i) saved.parameters[std::to_string(i)] = leaves[i]->value();
    check_may_replace(path + ".ckp");
    save(make_function("Combine", roots_), path);
    write_checkpoint(path + ".ckp", saved);
  }
  if (workers_) world().meet();
}

std::string Trainer::restore_checkpoint(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  const std::string own_path = path + ".ckp";
  if (file_exists(own_path) && !is_checkpoint(own_path)) {
    const MappedFile file(own_path);
    if (!v2::recognises(file.bytes())) fail("{}: this is not a trainer's checkpoint, of ours or of CNTK 2's", own_path);
    const V2Checkpoint saved = with_context(own_path, [&] { return V2Checkpoint(file.bytes(), learners_); });
    const FunctionPtr model = load(path).root;
    with_context(path, [&] { restore(make_function("Combine", roots_), model); });
    for (size_t i = 0; i < learners_.size(); ++i) learners_[i]->restore(saved.learners[i]);
    step_.restore_own_state({});
    if (workers_) {
      workers_->restore({});
      world().meet();
    }
    return saved.note;
  }
  const Checkpoint saved = read_checkpoint(own_path);
  const VariableList leaves = values_behind(roots_);
  with_context(own_path, [&] { check_fit(saved, leaves, learners_); });

  for (size_t i = 0; i < leaves.size(); ++i) restore_value(*leaves[i], saved.parameters.at(std::to_string(i)));
  for (size_t i = 0; i < learners_.size(); ++i) learners_[i]->restore(part_of(saved.state, state_prefix(i)));
  TrainStep::State own = part_of(saved.state, kStep);
  if (workers_) own.merge(part_of(saved.state, worker_prefix(world().rank(), world().size())));
  step_.restore_own_state(std::move(own));
  if (workers_) {
    workers_->restore(part_of(saved.state, kWorkers));
    // Nobody may write the next checkpoint before all have read this one.
    world().meet();
  }
  const std::string own_note = note_name(workers_ ? world().rank() : 0);
  const Tensor& note = saved.state.at(saved.state.contains(own_note) ? own_note : note_name(0));
  return {note.data<char>(), note.bytes()};
}

}  // namespace cntk::functions
