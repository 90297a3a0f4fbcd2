#include "api/state.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"

namespace cntk {
namespace {

constexpr std::string_view kMagic = "CNTKSTATE";
constexpr char kVersion = 1;
constexpr const char* kMismatch = "the state is damaged, or belongs to another model or other outputs";

}  // namespace

State::State(std::shared_ptr<const Model> model) : model_(std::move(model)) {
  if (!model_->obstacle_to_streaming.empty()) fail("{}", model_->obstacle_to_streaming);
}

void State::reset() {
  row_ = nullptr;
  cache_ = nullptr;
  length_ = 0;
}

void State::truncate(int64_t length) {
  if (model_->decoder() == nullptr) refuse("only the state of a model with a KV cache can be cut back");
  if (length < 0 || length > length_) fail("a state of {} tokens can't be cut back to {}", length_, length);
  length_ = length;
}

std::vector<Tensor> State::parts() const {
  if (model_->decoder() != nullptr) {
    const CachePool& pool = *model_->caches();
    return cache_ ? pool.read(*cache_, length_) : std::vector<Tensor>(pool.layout().parts.size());
  }
  StateRows& rows = model_->state_rows();
  std::vector<std::byte> row(rows.row_bytes());
  if (row_) rows.transfer(row.data(), row_.get());
  std::vector<Tensor> parts;
  for (const StateRows::Part& part : rows.parts())
    parts.push_back(Tensor::copy_of(row.data() + part.offset, part.dtype, {part.count}, part.dtype));
  return parts;
}

void State::set_parts(const std::vector<Tensor>& parts, bool has_begun) {
  if (model_->decoder() != nullptr) {
    const std::vector<CacheLayout::Part>& own = model_->caches()->layout().parts;
    const int64_t length = parts.empty() ? 0 : parts[0].size() / (own[0].heads * own[0].width);
    const auto size_of_part = [&](const CacheLayout::Part& part) { return part.heads * length * part.width; };
    if (!std::ranges::equal(parts, own, {}, &Tensor::size, size_of_part)) fail(kMismatch);
    cache_ = length > 0 ? model_->caches()->block_of(parts, length) : nullptr;
    length_ = length;
    return;
  }
  StateRows& rows = model_->state_rows();
  if (!std::ranges::equal(parts, rows.parts(), {}, &Tensor::size, &StateRows::Part::count)) fail(kMismatch);
  std::vector<std::byte> row(rows.row_bytes());
  for (size_t i = 0; i < parts.size(); ++i) {
    const StateRows::Part& part = rows.parts()[i];
    convert(parts[i].data(), DType::f64, 1, row.data() + part.offset, part.dtype, 1, part.count);
  }
  StateRows::Row restored = has_begun ? rows.take() : nullptr;
  if (restored) rows.transfer(restored.get(), row.data());
  row_ = std::move(restored);
}

std::string State::save() const {
  std::string bytes(kMagic);
  bytes += {kVersion, static_cast<char>(row_ != nullptr || length_ > 0)};
  for (const Tensor& part : parts()) {
    const Tensor values = part.converted(DType::f64);
    const int64_t count = values.size();
    bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
    bytes.append(values.data<char>(), values.bytes());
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

  std::vector<Tensor> parts;
  while (!bytes.empty()) {
    uint64_t count = 0;
    if (bytes.size() < sizeof count) fail(kMismatch);
    std::memcpy(&count, bytes.data(), sizeof count);
    bytes.remove_prefix(sizeof count);
    if (count > bytes.size() / sizeof(double)) fail(kMismatch);
    parts.push_back(Tensor::copy_of(bytes.data(), DType::f64, {static_cast<int64_t>(count)}, DType::f64));
    bytes.remove_prefix(parts.back().bytes());
  }
  set_parts(parts, has_begun);
}

void check_states(std::span<State* const> states, const Model& model) {
  if (std::ranges::any_of(states, [&](const State* state) { return &state->model() != &model; }))
    fail("a state belongs to another model");
  if (std::set(states.begin(), states.end()).size() != states.size()) fail("two sequences have the same state");
}

void StateCarrier::feed(std::span<State* const> states, int64_t batch, const Model& model, const ModelGraph& variant,
                        Executor& executor, Stream& stream) {
  if (!states.empty() && std::ssize(states) != batch)
    fail("there are {} states for {} sequences", states.size(), batch);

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
