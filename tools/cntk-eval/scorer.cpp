#include "scorer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"

namespace cntk::scoring {
namespace {

cntk_type public_type(DType dtype) { return static_cast<cntk_type>(static_cast<int>(dtype) + 1); }

eval::Tensor view_of(const Tensor& array) { return {public_type(array.dtype()), array.data(), array.extents()}; }

}  // namespace

Scorer::Scorer(const eval::Model& model, const Options& options, std::vector<Classes> classes,
               const input::Input& input)
    : session_(model, options.session),
      inputs_(model.inputs()),
      outputs_(model.outputs()),
      batching_(model.batching()),
      input_name_(input.name),
      classes_(std::move(classes)),
      top_(options.top),
      errors_(options.threshold) {
  if (std::ranges::count(outputs_, CNTK_LAYOUT_TENSOR, &cntk_port::layout) != 0) batching_ = CNTK_BATCHING_SINGLE;
  for (const auto& [index, array] : input.optional_arrays) session_.set_input(inputs_.size() + index, view_of(array));
}

void Scorer::feed(const data::Batch& batch) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const cntk_port& port = inputs_[i];
    const data::StreamData& stream = batch.streams[i];
    eval::Tensor tensor{.shape = stream.sample,
                        .sequence_starts = stream.sequence_starts,
                        .row_starts = stream.row_starts,
                        .columns = stream.columns};
    tensor.data = stream.data();
    tensor.type = public_type(stream.dtype());
    if (port.layout == CNTK_LAYOUT_TENSOR) tensor.sequence_starts = {};
    if (port.rank > stream.sample.size()) {
      tensor.shape.insert(tensor.shape.begin(), stream.rows());
    } else if (stream.rows() != 1 || (stream.is_sparse() && (port.rank == 0 || port.shape[0] != 1))) {
      throw eval::Error(
          CNTK_STATUS_INVALID,
          format("the input {} has no dynamic axis, so it takes one dense sample at a time", quote(port.name)));
    }
    session_.set_input(i, tensor);
  }
}

void Scorer::feed(const std::vector<Tensor>& whole) {
  for (size_t i = 0; i < whole.size(); ++i) session_.set_input(i, view_of(whole[i]));
}

std::vector<Output> Scorer::collect(bool has_sequences) {
  std::vector<Output> outputs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const eval::Tensor result = session_.output(i);
    Output& output =
        outputs.emplace_back(Tensor::copy_of(result.data, dtype_of(result.type), result.shape, dtype_of(result.type)));
    classes_[i].normalize(output.values);
    if (outputs_[i].layout == CNTK_LAYOUT_TENSOR) continue;
    output.has_frames = outputs_[i].layout == CNTK_LAYOUT_SEQUENCE;
    output.starts.assign(result.sequence_starts.begin(), result.sequence_starts.end());
    if (output.has_frames) continue;
    output.starts.resize(result.shape[0] + 1);
    std::iota(output.starts.begin(), output.starts.end(), 0);
  }
  if (!has_sequences) {
    for (Output& output : outputs) output = {output.values};
  }
  return outputs;
}

void Scorer::keep_best(std::vector<Output>& outputs) const {
  for (size_t i = 0; top_ > 0 && i < outputs.size(); ++i) classes_[i].keep_best(outputs[i], top_);
}

std::vector<Output> Scorer::call(const data::Batch& batch) {
  try {
    feed(batch);
    session_.run();
    std::vector<Output> outputs = collect(true);
    for (Output& output : outputs) {
      // A model that makes a batch of its own gives one result for the call.
      if (output.starts.size() != batch.size() + 1) output = {output.values};
    }
    if (batch.streams.size() > inputs_.size()) errors_.add(batch.streams.back(), outputs[0]);
    return outputs;
  } catch (const eval::Error& error) {
    if (error.status() == CNTK_STATUS_OUT_OF_MEMORY) throw std::bad_alloc();
    if (error.status() != CNTK_STATUS_INVALID) throw;
    // Running the sequences alone finds the one at fault.
    for (size_t i = 0; i < batch.size() && batch.size() > 1; ++i) call(batch.select({&i, 1}));
    const std::string place = batch.lines[0] != 0 ? format(":{}", batch.lines[0]) : format(": sample {}", batch.ids[0]);
    fail("{}{}: {}", input_name_, batch.size() > 1 ? "" : place, error.what());
  }
}

std::vector<std::vector<size_t>> Scorer::groups_of(const data::Batch& batch) const {
  std::map<Ints, size_t> group_of_key;
  std::vector<std::vector<size_t>> groups;
  Ints key;
  for (size_t i = 0; i < batch.size(); ++i) {
    key.clear();
    if (batching_ == CNTK_BATCHING_SINGLE) key.push_back(static_cast<int64_t>(i));
    if (batching_ == CNTK_BATCHING_EQUAL_LENGTHS) {
      for (const data::StreamData& stream : batch.streams) key.push_back(stream.length(i));
    }
    const auto [entry, is_new] = group_of_key.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(i);
  }
  return groups;
}

Scores Scorer::score(const data::Batch& batch) {
  Scores scores{batch.ids, std::vector<Scores::Place>(batch.size())};
  for (const std::vector<size_t>& group : groups_of(batch)) {
    for (size_t i = 0; i < group.size(); ++i) scores.places[group[i]] = {scores.calls.size(), i};
    keep_best(scores.calls.emplace_back(group.size() == batch.size() ? call(batch) : call(batch.select(group))));
  }
  return scores;
}

Scores Scorer::score(const std::vector<Tensor>& whole, int64_t first) {
  try {
    feed(whole);
    session_.run();
  } catch (const eval::Error& error) {
    fail("{}: {}", input_name_, error.what());
  }
  // Without a sample, only the whole tensors can tell their shapes.
  const bool has_rows =
      std::ranges::count(outputs_, CNTK_LAYOUT_TENSOR, &cntk_port::layout) == 0 && session_.output(0).shape[0] > 0;
  Scores scores{.calls = {collect(has_rows)}, .is_whole = !has_rows};
  const size_t count = has_rows ? scores.calls[0][0].starts.size() - 1 : 1;
  for (size_t i = 0; i < count; ++i) {
    scores.ids.push_back(std::to_string(first + i));
    scores.places.push_back({0, i});
  }
  for (const Output& output : scores.calls[0]) {
    if (has_rows && output.starts.size() != count + 1)
      fail("the outputs have batches of different sizes; ask for one at a time");
  }
  keep_best(scores.calls[0]);
  return scores;
}

}  // namespace cntk::scoring
