#include "distributed/carried_state.h"

#include "distributed/world.h"

namespace cntk::distributed {
namespace {

/// Their shapes may differ.
std::vector<Tensor> gather_unequal(const Tensor& own) {
  const auto gather_bytes = [](const Tensor& tensor) {
    return world().gather(std::string(tensor.data<char>(), tensor.bytes()));
  };
  Ints type(own.extents().begin(), own.extents().end());
  type.push_back(static_cast<int64_t>(own.dtype()));
  const std::vector<std::string> types = gather_bytes(Tensor::of(type));
  const std::vector<std::string> elements = gather_bytes(own);
  std::vector<Tensor> all;
  for (size_t rank = 0; rank < types.size(); ++rank) {
    type.resize(types[rank].size() / sizeof(int64_t));
    std::ranges::copy(types[rank], reinterpret_cast<char*>(type.data()));
    const auto dtype = static_cast<DType>(type.back());
    all.push_back(Tensor::copy_of(elements[rank].data(), dtype, {type.begin(), type.end() - 1}, dtype));
  }
  return all;
}

}  // namespace

// A rank that has had no minibatch yet has no such state.
std::vector<TrainStep::State> gather_carried(const TrainStep::State& state) {
  std::vector<TrainStep::State> all(world().size());
  for (int index = 0;; ++index) {
    const std::string name = format("carried/{}", index);
    const Ints holders = world().gather(Tensor::of({state.contains(name) ? 1 : 0})).to_ints();
    if (std::ranges::max(holders) == 0) return all;
    const std::vector<Tensor> tensors = gather_unequal(state.contains(name) ? state.at(name) : Tensor::of({0}));
    for (size_t rank = 0; rank < all.size(); ++rank) {
      if (holders[rank] != 0) all[rank][name] = tensors[rank];
    }
  }
}

void merge_carried(TrainStep::State& state, Ints& rows) {
  const std::vector<TrainStep::State> all = gather_carried(state);
  int64_t rows_before = 0;
  for (const auto& [name, first] : all[0]) {
    Extents extents = first.extents();
    extents[0] = 0;
    std::string elements;
    for (int rank = 0; rank < world().size(); ++rank) {
      if (rank == world().rank()) rows_before = extents[0];
      const Tensor& part = all[rank].at(name);
      extents[0] += part.extents()[0];
      elements.append(part.data<char>(), part.bytes());
    }
    state[name] = Tensor::copy_of(elements.data(), first.dtype(), extents, first.dtype());
  }
  if (rows.empty()) return;
  for (int64_t& row : rows) row += rows_before;
  const Ints of_ranks = world().gather(Tensor::of(rows)).to_ints();
  for (size_t lane = 0; lane < rows.size(); ++lane) rows[lane] = of_ranks[lane % all.size() * rows.size() + lane];
}

}  // namespace cntk::distributed
