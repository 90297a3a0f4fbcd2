#include "api/state.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"

namespace cntk {
namespace {

constexpr std::string_view kMagic = "CNTKSTATE";
constexpr char kVersion = 1;

}  // namespace

State::State(std::shared_ptr<const Model> model) : model_(std::move(model)) {
  if (!model_->obstacle_to_streaming.empty()) fail("{}", model_->obstacle_to_streaming);
}

std::string State::save() const {
  StateRows& rows = model_->state_rows();
  std::vector<std::byte> row(rows.row_bytes());
  if (row_) rows.transfer(row.data(), row_.get());
  std::string bytes(kMagic);
  bytes += {kVersion, static_cast<char>(row_ != nullptr)};
  for (const StateRows::Part& part : rows.parts()) {
    std::vector<double> values(part.count);
    convert(row.data() + part.offset, part.dtype, 1, values.data(), DType::f64, 1, part.count);
    bytes.append(reinterpret_cast<const char*>(&part.count), sizeof part.count);
    bytes.append(reinterpret_cast<const char*>(values.data()), part.count * sizeof(double));
  }
  return bytes;
}

void State::restore(std::string_view bytes) {
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + 2) fail("this is not a saved state");
  bytes.remove_prefix(kMagic.size());
  if (bytes[0] != kVersion)
    refuse("the state has format {}; this release reads {}", static_cast<int>(bytes[0]), static_cast<int>(kVersion));
  const bool has_begun = bytes[1] != 0;
  bytes.remove_prefix(2);

  constexpr const char* kMismatch = "the state is damaged, or belongs to another model or other outputs";
  const auto take = [&](void* to, size_t size) {
    if (size > bytes.size()) fail(kMismatch);
    std::copy_n(bytes.data(), size, static_cast<char*>(to));
    bytes.remove_prefix(size);
  };
  StateRows& rows = model_->state_rows();
  std::vector<std::byte> row(rows.row_bytes());
  for (const StateRows::Part& part : rows.parts()) {
    int64_t count = 0;
    take(&count, sizeof count);
    if (count != part.count) fail(kMismatch);
    std::vector<double> values(count);
    take(values.data(), count * sizeof(double));
    convert(values.data(), DType::f64, 1, row.data() + part.offset, part.dtype, 1, count);
  }
  if (!bytes.empty()) fail(kMismatch);
  StateRows::Row restored = has_begun ? rows.take() : nullptr;
  if (restored) rows.transfer(restored.get(), row.data());
  row_ = std::move(restored);
}

void StateCarrier::feed(std::span<State* const> states, int64_t batch, const Model& model, const ModelGraph& variant,
                        Executor& executor, Stream& stream) {
  if (!states.empty() && std::ssize(states) != batch)
    fail("there are {} states for {} sequences", states.size(), batch);
  if (std::set(states.begin(), states.end()).size() != states.size()) fail("two sequences have the same state");

  const StateRows& rows = model.state_rows();
  inputs_.resize(rows.parts().size() + 1);
  copies_.clear();
  const auto gather = [&](Arena& input, int position, size_t bytes, const auto& source) {
    input.reserve(std::max<size_t>(batch * bytes, 1), Place::device, stream);
    executor.set_input(position, input.data());
    for (int64_t i = 0; i < batch; ++i)
      copies_.push_back({input.data() + i * bytes, source(states.empty() ? nullptr : states[i]->row_.get()), bytes});
  };
  for (size_t i = 0; i < rows.parts().size(); ++i) {
    const StateRows::Part& part = rows.parts()[i];
    gather(inputs_[i], variant.carried[i].input, part.bytes(),
           [&](const std::byte* row) { return (row != nullptr ? row : rows.blank()) + part.offset; });
  }
  gather(inputs_.back(), variant.continues, sizeof(float),
         [&](const std::byte* row) { return rows.flag(row != nullptr); });
  stream.copy_all(copies_);
}

void StateCarrier::collect(std::span<State* const> states, const ModelGraph& variant, const Executor& executor,
                           Stream& stream) {
  next_.clear();
  copies_.clear();
  for (size_t sequence = 0; sequence < states.size(); ++sequence) {
    StateRows& rows = states[sequence]->model().state_rows();
    std::byte* row = next_.emplace_back(rows.take()).get();
    for (size_t i = 0; i < rows.parts().size(); ++i) {
      const StateRows::Part& part = rows.parts()[i];
      const auto* results = static_cast<const std::byte*>(executor.output(variant.carried[i].output));
      copies_.push_back({row + part.offset, results + sequence * part.bytes(), part.bytes()});
    }
  }
  stream.copy_all(copies_);
}

void StateCarrier::commit(std::span<State* const> states) {
  for (size_t i = 0; i < states.size(); ++i) states[i]->row_ = std::move(next_[i]);
}

}  // namespace cntk
