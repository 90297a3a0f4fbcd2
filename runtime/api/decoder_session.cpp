#include "api/decoder_session.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace cntk {
namespace {

/// One sequence's part of an input. `width` is a mask's.
void append_supplied(Decoder::Supplied role, const portable::CacheRow& row, int64_t width, Ints& values) {
  using enum Decoder::Supplied;
  if (role == mask) {
    for (int64_t key = 0; key < width; ++key) values.push_back(key >= row.first && key < row.first + row.end ? 1 : 0);
  } else if (role == positions || role == shared_positions) {
    for (int64_t position = row.start; position < row.end; ++position) values.push_back(position);
  } else {
    values.push_back(role == starts ? row.start : role == ends ? row.end : row.end - 1);
  }
}

}  // namespace

DecoderSession::DecoderSession(const Decoder& decoder, Session& session)
    : decoder_(decoder),
      session_(session),
      pool_(*session.model().caches()),
      inputs_(decoder.ports.inputs.size()),
      outputs_(decoder.ports.outputs.size()),
      supplied_(decoder.supplied.size()) {}

const Port& DecoderSession::input(size_t index) const {
  if (index >= inputs_.size()) fail("there is no input {}; the model has {}", index, inputs_.size());
  return decoder_.ports.inputs[index];
}

void DecoderSession::unset_input(size_t index) {
  input(index);
  inputs_[index].is_set = false;
  has_outputs_ = false;
}

void DecoderSession::set_input(size_t index, const TensorView& data) {
  unset_input(index);
  const Port& port = input(index);
  Input& own = inputs_[index];
  with_context("input " + quote(port.name), [&] {
    take_extents(port, data.shape, own.shape);
    if (data.row_starts != nullptr) refuse("a decoder takes no sparse data");
    if (data.values == nullptr && element_count(own.shape) > 0) fail("the values are null");
    if (port.layout != Layout::sequence) return;
    own.starts.resize(data.sequence_starts.empty() ? own.shape[0] + 1 : data.sequence_starts.size());
    std::iota(own.starts.begin(), own.starts.end(), 0);
    std::ranges::copy(data.sequence_starts, own.starts.begin());
    if (own.starts[0] != 0 || own.starts.back() != own.shape[0] || own.starts.size() < 2 ||
        std::ranges::adjacent_find(own.starts, std::greater_equal{}) != own.starts.end())
      fail("the sequence starts must rise from 0 to {}: each sequence needs a new token", own.shape[0]);
  });
  own.given = {.dtype = data.dtype, .values = data.values, .on_gpu = data.on_gpu};
  own.is_set = true;
  own.is_passed_on = false;
}

void DecoderSession::set_output(size_t index, const OutputBuffer& destination) {
  if (index >= outputs_.size()) fail("there is no output {}; the model has {}", index, outputs_.size());
  session_.set_output(decoder_.ports.outputs[index].position, destination);
  outputs_[index].destination = destination;
  has_outputs_ = false;
}

void DecoderSession::check_inputs(size_t states) {
  starts_.clear();
  for (const Layout layout : {Layout::sequence, Layout::batch, Layout::tensor}) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (input(i).layout != layout) continue;
      const Input& own = inputs_[i];
      if (!own.is_set) fail("the input {} has not been set", quote(input(i).name));
      if (starts_.empty()) starts_ = own.starts;
      if (layout == Layout::sequence ? own.starts != starts_
                                     : layout == Layout::batch && own.shape[0] + 1 != std::ssize(starts_))
        fail("the input {} has other sequences than the first with tokens", quote(input(i).name));
    }
  }
  if (states != 0 && states + 1 != starts_.size())
    fail("there are {} states for {} sequences", states, starts_.size() - 1);
}

void DecoderSession::make_room(const Group& group) {
  const CacheLayout& layout = pool_.layout();
  const Dim& past = session_.model().input(layout.parts[0].past).type.shape[2];
  const int64_t limit = !past.is_constant()                            ? INT64_MAX
                        : layout.update == CacheLayout::Update::concat ? past.constant() + group.new_tokens
                                                                       : past.constant();
  for (State* state : group.states) {
    const int64_t needed = state->length_ + group.new_tokens;
    if (needed > limit) fail("a sequence would have {} tokens, but the model's cache has room for {}", needed, limit);
    // Copies of a state share its block.
    if (state->cache_.use_count() == 1 && state->cache_->capacity >= needed) continue;
    state->cache_ = pool_.copy_of(state->cache_.get(), state->length_, std::min(CachePool::roomy(needed), limit),
                                  session_.stream());
  }
}

void DecoderSession::pass_inputs(const Group& group) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Input& own = inputs_[i];
    const Port& port = input(i);
    if (own.is_passed_on && group.is_all) continue;
    Extents shape = own.shape;
    TensorView part = own.given;
    if (port.layout != Layout::tensor) {
      const int64_t row = port.layout == Layout::sequence ? starts_[group.first] : group.first;
      part.values = static_cast<const std::byte*>(part.values) +
                    row * element_count(std::span(shape).subspan(1)) * size_of(part.dtype);
      shape[0] = std::ssize(group.states);
      if (port.layout == Layout::sequence) shape.insert(shape.begin() + 1, group.new_tokens);
    }
    part.shape = shape;
    own.is_passed_on = false;
    session_.set_input(port.position, part);
    own.is_passed_on = group.is_all;
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    OutputBuffer rest = outputs_[i].destination;
    if (rest.values == nullptr) continue;
    rest.values = static_cast<std::byte*>(rest.values) + outputs_[i].bytes;
    rest.bytes -= outputs_[i].bytes;
    session_.set_output(decoder_.ports.outputs[i].position, rest);
  }
}

void DecoderSession::supply(const Group& group, int64_t past, int64_t keys) {
  using enum Decoder::Supplied;
  const int64_t sequences = std::ssize(group.states);
  const int64_t count = group.new_tokens;
  for (size_t i = 0; i < supplied_.size(); ++i) {
    const auto [index, role] = decoder_.supplied[i];
    const Shape& declared = session_.model().input(index).type.shape;
    Ints& values = supplied_[i];
    values.clear();
    const int64_t width = role == mask && declared[1].is_constant() ? declared[1].constant() : keys;
    for (const portable::CacheRow& row : std::span(rows_).first(role == shared_positions ? 1 : sequences))
      append_supplied(role, row, width, values);
    Extents shape = role == mask        ? Extents{sequences, width}
                    : role == positions ? Extents{sequences, count}
                                        : Extents{std::ssize(values)};
    shape.resize(std::max(shape.size(), declared.size()), 1);
    session_.set_input(index, {DType::i64, values.data(), shape});
  }
  for (const CacheLayout::Part& part : pool_.layout().parts)
    session_.set_past(part.past, std::array{sequences, part.heads, past, part.width}, nullptr);
}

// A past that is appended to is padded at its front, and one that is written into at its end.
void DecoderSession::run_padded(const Group& group, int64_t step) {
  using enum CacheLayout::Update;
  const CacheLayout& layout = pool_.layout();
  const Dim& declared = session_.model().input(layout.parts[0].past).type.shape[2];
  const int64_t longest = std::ranges::max(group.states, {}, &State::length)->length();
  int64_t keys = round_up(longest + group.new_tokens, step);
  if (declared.is_constant()) keys = declared.constant() + (layout.update == concat ? group.new_tokens : 0);
  const bool has_fixed_length = layout.update == scatter || (layout.update != concat && declared.is_constant());
  const int64_t past = has_fixed_length ? keys : keys - group.new_tokens;
  if (!has_fixed_length && past != longest && !decoder_.takes_padding)
    fail("the model takes only a past of {} tokens, not {}", past, longest);
  rows_.clear();
  for (const State* state : group.states) {
    const int64_t length = state->length();
    rows_.push_back({reinterpret_cast<intptr_t>(state->cache_->memory.get()), state->cache_->capacity, 1, 0,
                     layout.update == concat ? past - length : 0, length, length + group.new_tokens});
  }
  supply(group, past, keys);
  session_.run_on(rows_);
}

void DecoderSession::run_group(const Group& group) {
  // Sizes then stay the same for many steps, which replay one recording.
  constexpr int64_t kStep = 64;
  make_room(group);
  pass_inputs(group);
  try {
    if (decoder_.takes_padding) return run_padded(group, kStep);
  } catch (const Error& error) {
    // The padding may have passed a limit of the model's.
    if (error.kind() == Error::Kind::device) throw;
  }
  const int64_t longest = std::ranges::max(group.states, {}, &State::length)->length() + group.new_tokens;
  try {
    run_padded(group, 1);
  } catch (Error& error) {
    error.add_context(format("with {} tokens in a sequence", longest));
    throw;
  }
}

void DecoderSession::take_outputs(const Group& group) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Port& port = decoder_.ports.outputs[i];
    Output& own = outputs_[i];
    own.view = session_.output(port.position);
    Extents shape(own.view.shape.begin(), own.view.shape.end());
    const size_t bytes = element_count(shape) * size_of(own.view.dtype);
    if (port.layout != Layout::tensor) {
      const bool has_tokens = port.layout == Layout::sequence;
      if (has_tokens) shape.erase(shape.begin());
      shape.at(0) = has_tokens ? starts_.back() : std::ssize(starts_) - 1;
    }
    if (group.first > 0 && (port.layout == Layout::tensor || shape != own.shape))
      refuse("the output {} can't be joined from sequences of different lengths", quote(port.name));
    own.shape = std::move(shape);
    own.bytes += bytes;
    if (own.destination.values != nullptr) {
      own.view.values = own.destination.values;
    } else if (!group.is_all) {
      const auto* first = static_cast<const std::byte*>(own.view.values);
      own.joined.insert(own.joined.end(), first, first + bytes);
      own.view.values = own.joined.data();
    }
    own.view.shape = own.shape;
    if (port.layout == Layout::sequence) own.view.sequence_starts = starts_;
  }
}

void DecoderSession::run(std::span<State* const> states) {
  has_outputs_ = false;
  check_inputs(states.size());
  if (states.empty()) {
    std::vector<State> fresh(starts_.size() - 1, State(session_.shared_model()));
    std::vector<State*> pointers;
    for (State& state : fresh) pointers.push_back(&state);
    return run(pointers);
  }
  check_states(states, session_.model());
  session_.stream().activate();
  for (Output& output : outputs_) {
    output.joined.clear();
    output.bytes = 0;
  }
  const auto count_of = [&](size_t i) { return starts_[i + 1] - starts_[i]; };
  const Dim& batch = pool_.layout().batch;
  const size_t most = batch.is_constant() ? batch.constant() : states.size();
  for (size_t first = 0, end = 1; first < states.size(); first = end++) {
    while (end < std::min(states.size(), first + most) && count_of(end) == count_of(first) &&
           (decoder_.takes_padding || states[end]->length() == states[first]->length()))
      ++end;
    const Group group{states.subspan(first, end - first), static_cast<int64_t>(first), count_of(first),
                      end - first == states.size()};
    run_group(group);
    take_outputs(group);
  }
  // Only rows beyond their lengths have been written, so until here no state has changed.
  for (size_t i = 0; i < states.size(); ++i) states[i]->length_ += count_of(i);
  has_outputs_ = true;
}

TensorView DecoderSession::output(size_t index) {
  if (index >= outputs_.size()) fail("there is no output {}; the model has {}", index, outputs_.size());
  if (!has_outputs_) fail("there are no outputs: the session has not run since its inputs were set");
  return outputs_[index].view;
}

void DecoderSession::trim() {
  for (size_t i = 0; i < inputs_.size(); ++i) unset_input(i);
  for (Output& output : outputs_) output.joined = {};
  session_.trim();
}

}  // namespace cntk
