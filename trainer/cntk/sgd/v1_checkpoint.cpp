#include "sgd/v1_checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "converter/network_edits.h"
#include "formats/cntk_v1/cursor.h"
#include "learners/cntk_state.h"

namespace cntk::sgd {
namespace {

/// The file has a matrix for each parameter that learns, in the order of their names.
NamedState read_state(v1::Cursor& cursor, const Network& network, int criterion, const Learner& learner) {
  std::vector<int> parameters = converter::in_order(network, {criterion});
  std::erase_if(parameters, [&](int node) { return !network.nodes[node].attributes.flag("learnable"); });
  std::ranges::sort(parameters, {}, [&](int node) { return network.nodes[node].uid; });
  NamedState state;
  for (const int index : parameters) {
    const NetworkNode& node = network.nodes[index];
    if (cursor.accept("EGradient") ||
        !add_cntk_state(learner, cursor.matrix(), node.attributes.tensor("value").extents(), node.uid, state))
      return {};
  }
  return cursor.accept("EGradient") ? state : NamedState{};
}

}  // namespace

std::optional<Checkpoint> read_cntk_checkpoint(const std::string& path, const Network& network, int criterion,
                                               const Learner& learner) {
  if (!file_exists(path)) return std::nullopt;
  const MappedFile file(path);
  return with_context(path, [&]() -> std::optional<Checkpoint> {
    v1::Cursor cursor(file.bytes());
    if (cursor.accept("BVersion")) {
      cursor.size();
      cursor.expect("EVersion");
    }
    if (!cursor.accept("BCKP")) return std::nullopt;
    cursor.expect("BLearnRate");
    Checkpoint saved{.progress = {.samples = cursor.size(),
                                  .rate = cursor.number<double>(),
                                  .previous_criterion = cursor.number<double>()}};
    if (cursor.accept("ELearnRate") && cursor.accept("BMinibatchSize")) {
      saved.progress.minibatch_size = std::max<int64_t>(cursor.size(), 0);
      cursor.expect("EMinibatchSize");
    }
    if (cursor.accept("BGradient")) saved.state = read_state(cursor, network, criterion, learner);
    // The program kept no count. Its FSAdaGrad began that of its samples anew in each process.
    const int64_t steps = saved.progress.samples / std::max<int64_t>(saved.progress.minibatch_size, 1);
    if (!saved.state.empty() && learner.kind != Learner::Kind::fs_adagrad)
      add_cntk_count(learner, static_cast<double>(steps), DType::f64, saved.state);
    return saved;
  });
}

}  // namespace cntk::sgd
