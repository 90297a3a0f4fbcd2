#include "training/minibatch_source.h"

#include <algorithm>

#include "base/text.h"
#include "base/thread_pool.h"
#include "data/loader/prefetcher.h"
#include "data/loader/randomizer.h"
#include "data/loader/reader_settings.h"
#include "functions/computation.h"
#include "training/user_data.h"

namespace cntk::functions {
namespace {

/// In a position: the numbers of the cursor itself, and of each lane.
constexpr size_t kCursorNumbers = 4;
constexpr size_t kLaneNumbers = 5;

/// The tensor takes over the stream's memory.
Batch batch_of(data::StreamData& stream, const Ints& continues) {
  Batch batch{.shape = {stream.rows()}};
  batch.shape.insert(batch.shape.end(), stream.sample.begin(), stream.sample.end());
  std::visit(
      [&]<class T>(std::vector<T>& values) {
        const auto owner = std::make_shared<std::vector<T>>(std::move(values));
        batch.values = Tensor::over({owner, reinterpret_cast<std::byte*>(owner->data())}, stream.dtype(),
                                    stream.is_sparse() ? Extents{std::ssize(*owner)} : batch.shape);
      },
      stream.values);
  batch.sequence_starts = std::move(stream.sequence_starts);
  batch.row_starts = std::move(stream.row_starts);
  batch.columns = std::move(stream.columns);
  batch.continues = continues;
  for (const int64_t source : continues) batch.begins.push_back(source < 0 ? 1 : 0);
  return batch;
}

}  // namespace

struct MinibatchSource::Reading {
  Reading(const Setting& reader, const Options& options);

  std::optional<loader::Minibatch> next(const loader::Cursor& from, const loader::Stretch& wanted) {
    if (wanted.minibatch_size != stretch.minibatch_size || wanted.shard.index != stretch.shard.index ||
        wanted.shard.count != stretch.shard.count)
      prefetcher.reset();
    if (!opened.order->options().reads_ahead) {
      std::optional<loader::Plan> plan = loader::Packer(*opened.order, from, wanted).next();
      return plan ? std::optional(plan->fill()) : std::nullopt;
    }
    stretch = wanted;
    if (!prefetcher) prefetcher.emplace(loader::Packer(*opened.order, from, stretch));
    loader::Minibatch* minibatch = prefetcher->next();
    return minibatch != nullptr ? std::optional(std::move(*minibatch)) : std::nullopt;
  }

  std::mutex mutex;  // for the warnings, which come from any thread
  std::vector<std::string> warnings;
  std::vector<StreamInfo> streams;
  int64_t truncation = 0;
  loader::ReaderSettings::Opened opened;
  loader::Stretch stretch;
  std::optional<loader::Prefetcher> prefetcher;
};

MinibatchSource::Reading::Reading(const Setting& reader, const Options& options) {
  using loader::ReaderSettings;
  const auto warn = [this](const std::string& message) {
    const std::scoped_lock lock(mutex);
    warnings.push_back(message);
  };
  const ReaderSettings settings(reader, ReaderSettings::Purpose::training, warn,
                                options.user ? loader::Sources{source_of(*options.user)} : loader::Sources{});
  for (const std::string& message : reader.section().unread_keys()) warn(message);
  std::vector<ReaderSettings::Input> inputs = settings.all_streams();
  for (size_t i = 0; i < inputs.size(); ++i) {
    ReaderSettings::Input& input = inputs[i];
    if (options.shapes.contains(input.name)) input.sample = options.shapes.at(input.name);
    if (options.user && i < options.user->streams.size())
      input = {input.name, options.user->streams[i].sample,
               options.user->streams[i].dtype == DType::f64 ? DType::f64 : DType::f32};
    if (std::ranges::count(input.sample, -1) != 0)
      fail("the size of the stream {} is not known: give its shape, or scale its images", quote(input.name));
  }
  truncation = settings.truncation();
  const int threads = thread_count() != 0 ? thread_count() : available_cores();
  opened = settings.open(inputs, options.is_parallel ? threads : 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const data::StreamRequest& request = opened.order->data().streams()[opened.streams[i]];
    streams.push_back(
        {inputs[i].name, request.sample, request.storage == data::StreamRequest::Storage::sparse, request.dtype});
  }
}

MinibatchSource::MinibatchSource(Setting reader, Options options)
    : reader_(std::move(reader)), options_(std::move(options)) {
  streams_ = reading().streams;
}

MinibatchSource::Reading& MinibatchSource::reading() {
  if (reading_.get() == nullptr) reading_.reset(std::make_unique<Reading>(reader_, options_));
  return *reading_.get();
}

MinibatchSource::~MinibatchSource() = default;

std::optional<MinibatchSource::Minibatch> MinibatchSource::next(int64_t samples, int64_t worker, int64_t workers) {
  if (samples < 1) fail("a minibatch needs at least one sample, not {}", samples);
  if (worker < 0 || worker >= workers) fail("there is no partition {} among {}", worker, workers);
  const std::scoped_lock lock(mutex_);
  const int64_t truncation = reading().truncation;
  if (truncation > 0 && workers > 1 && samples / truncation < workers)
    fail("{} samples are too few to give each of {} workers {} frames", samples, workers, truncation);
  const int64_t sweep = cursor_.next.sweep;
  std::optional<loader::Minibatch> read;
  // Every sequence of a minibatch may have been left out. Workers must keep in step even so.
  while (!read || read->batch.size() == 0) {
    if (read && workers > 1) return std::nullopt;
    read = reading_->next(cursor_,
                          {samples, options_.most_sweeps, options_.most_samples, truncation, {worker, workers}, true});
    if (!read) return std::nullopt;
    cursor_ = read->after;
  }
  Minibatch minibatch{.ends_sweep = cursor_.next.sweep != sweep};
  for (const size_t stream : reading_->opened.streams)
    minibatch.streams.push_back(batch_of(read->batch.streams[stream], read->continues));
  return minibatch;
}

Ints MinibatchSource::position() {
  const std::scoped_lock lock(mutex_);
  Ints numbers{cursor_.next.sweep, cursor_.next.window, cursor_.next.item, cursor_.samples};
  for (const auto& [sequence, frame, piece] : cursor_.lanes)
    numbers.insert(numbers.end(), {sequence.sweep, sequence.window, sequence.item, frame, piece});
  return numbers;
}

void MinibatchSource::seek(const Ints& position) {
  if (position.size() % kLaneNumbers != kCursorNumbers || std::ranges::min(position) < 0)
    fail("{} is not the position of a minibatch source", to_string(position));
  loader::Cursor cursor{{position[0], position[1], position[2]}, position[3]};
  for (std::span rest = std::span(position).subspan(kCursorNumbers); !rest.empty(); rest = rest.subspan(kLaneNumbers))
    cursor.lanes.push_back({{rest[0], rest[1], rest[2]}, rest[3], rest[4]});
  const std::scoped_lock lock(mutex_);
  if (std::exchange(cursor_, cursor) != cursor) reading().prefetcher.reset();
}

void MinibatchSource::seek_sample(int64_t samples) {
  const std::scoped_lock lock(mutex_);
  reading().prefetcher.reset();
  cursor_ =
      loader::Packer(*reading().opened.order, {}, {.end_sweep = options_.most_sweeps, .end_sample = samples}).skip();
}

std::vector<std::string> MinibatchSource::take_warnings() {
  if (reading_.get() == nullptr) return {};
  const std::scoped_lock lock(reading_->mutex);
  return std::exchange(reading_->warnings, {});
}

}  // namespace cntk::functions
