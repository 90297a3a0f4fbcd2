#include "scorer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"

namespace cntk::scoring {
namespace {

// The public types are the library's own, counted from 1.
DType dtype_of(cntk_type type) { return static_cast<DType>(type - 1); }
cntk_type public_type(DType dtype) { return static_cast<cntk_type>(static_cast<int>(dtype) + 1); }

}  // namespace

Scorer::Scorer(const eval::Model& model, const Options& options, std::string input_name)
    : session_(model, options.session),
      inputs_(model.inputs()),
      outputs_(model.outputs()),
      batching_(model.batching()),
      input_name_(std::move(input_name)),
      top_(options.top) {
  if (std::ranges::count(outputs_, CNTK_LAYOUT_TENSOR, &cntk_port::layout) != 0) batching_ = CNTK_BATCHING_SINGLE;
}

void Scorer::feed(const data::Batch& batch) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const cntk_port& port = inputs_[i];
    const data::StreamData& stream = batch.streams[i];
    eval::Tensor tensor{.shape = stream.sample,
                        .sequence_starts = stream.sequence_starts,
                        .row_starts = stream.row_starts,
                        .columns = stream.columns};
    std::visit([&](const auto& values) { tensor.data = values.data(); }, stream.values);
    tensor.type = stream.values.index() == 0 ? CNTK_TYPE_FLOAT32 : CNTK_TYPE_FLOAT64;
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
  for (size_t i = 0; i < whole.size(); ++i)
    session_.set_input(i, {public_type(whole[i].dtype()), whole[i].data(), whole[i].extents()});
}

std::vector<Output> Scorer::collect(bool has_sequences) {
  std::vector<Output> outputs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const eval::Tensor result = session_.output(i);
    Output& output =
        outputs.emplace_back(Tensor::copy_of(result.data, dtype_of(result.type), result.shape, dtype_of(result.type)));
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

void Scorer::count_errors(const data::Batch& batch, const Output& scores) {
  const data::StreamData& labels = batch.streams.back();
  const int64_t width = element_count(labels.sample);
  for (size_t i = 0; i < batch.size(); ++i) {
    const int64_t count =
        scores.starts.empty() ? scores.values.size() / width : scores.starts[i + 1] - scores.starts[i];
    if (count != labels.length(i))
      throw eval::Error(CNTK_STATUS_INVALID, format("there are {} labels for {} results", labels.length(i), count));
  }
  std::vector<double> row(width);
  for (int64_t r = 0; r < labels.rows(); ++r, ++labelled_) {
    convert(scores.values.data<std::byte>() + r * width * size_of(scores.values.dtype()), scores.values.dtype(), 1,
            row.data(), DType::f64, 1, width);
    if (width > 1) {
      errors_ += std::ranges::max_element(row) - row.begin() != labels.best_of(r) ? 1 : 0;
      continue;
    }
    // One score is the probability of class 1.
    const bool is_absent = labels.is_sparse() && labels.row_starts[r] == labels.row_starts[r + 1];
    const double label = is_absent ? 0 : labels.value_at(labels.is_sparse() ? labels.row_starts[r] : r);
    errors_ += (row[0] > 0.5) != (label > 0.5) ? 1 : 0;
  }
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
    if (batch.streams.size() > inputs_.size()) count_errors(batch, outputs[0]);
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
    for (Output& output :
         scores.calls.emplace_back(group.size() == batch.size() ? call(batch) : call(batch.select(group)))) {
      if (top_ > 0) keep_best(output, top_);
    }
  }
  return scores;
}

Scores Scorer::score(const std::vector<Tensor>& whole) {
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
    scores.ids.push_back(std::to_string(i));
    scores.places.push_back({0, i});
  }
  for (Output& output : scores.calls[0]) {
    if (has_rows && output.starts.size() != count + 1)
      fail("the outputs have batches of different sizes; ask for one at a time");
    if (top_ > 0) keep_best(output, top_);
  }
  return scores;
}

}  // namespace cntk::scoring
