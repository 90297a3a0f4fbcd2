#include "training/user_data.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "data/loader/batches.h"

namespace cntk::functions {
namespace {

constexpr int64_t kWindow = 128;

bool are_starts(const Ints& starts, int64_t end) {
  return std::ranges::is_sorted(starts) && starts.front() == 0 && starts.back() == end;
}

void fill(data::StreamData& stream, const Batch& given) {
  const int64_t width = element_count(stream.sample);
  if (given.is_sparse() != stream.is_sparse()) fail("expected {} data", stream.is_sparse() ? "sparse" : "dense");
  if (given.shape.empty() || element_count(std::span(given.shape).subspan(1)) != width)
    fail("expected samples of the shape {}, but the data has the shape {}", to_string(stream.sample),
         to_string(given.shape));
  const int64_t rows = given.shape[0];
  stream.sequence_starts = given.sequence_starts;
  if (given.sequence_starts.empty()) {
    stream.sequence_starts.resize(rows + 1);
    std::iota(stream.sequence_starts.begin(), stream.sequence_starts.end(), 0);
  }
  const auto is_outside = [&](int64_t column) { return column < 0 || column >= width; };
  if (!are_starts(stream.sequence_starts, rows) || std::ranges::any_of(given.columns, is_outside) ||
      (given.is_sparse() && !are_starts(given.row_starts, given.values.size())))
    fail("its indices are out of order or out of range");
  stream.row_starts = given.row_starts;
  stream.columns = given.columns;
  std::visit(
      [&]<class T>(std::vector<T>& values) {
        const Tensor numbers = given.values.converted(stream.dtype());
        values.assign(numbers.data<T>(), numbers.data<T>() + numbers.size());
      },
      stream.values);
}

class UserDeserializer final : public loader::Deserializer {
 public:
  UserDeserializer(MinibatchSource::UserData data, loader::Requests streams)
      : Deserializer(data.name, std::move(streams)), data_(std::move(data)) {}

  size_t chunk_count() const override { return data_.chunks; }

  loader::ChunkPtr read(size_t chunk) override {
    const std::vector<Batch> given = data_.read(chunk);
    data::Batch batch(streams());
    for (size_t i = 0; i < batch.streams.size(); ++i) {
      with_context(format("{}: chunk {}: the stream {}", name(), chunk, quote(streams()[i].names[0])), [&] {
        fill(batch.streams[i], given.at(i));
        const size_t sequences = batch.streams[i].sequence_starts.size() - 1;
        if (i > 0 && sequences != batch.lines.size())
          fail("it has {} sequences, but the first stream has {}", sequences, batch.lines.size());
        batch.lines.resize(sequences);
      });
    }
    std::iota(batch.lines.begin(), batch.lines.end(), 1);
    return loader::chunk_of(std::move(batch));
  }

 private:
  MinibatchSource::UserData data_;
};

}  // namespace

loader::Source source_of(const MinibatchSource::UserData& data) {
  if (data.streams.empty() || data.chunks == 0) fail("{} needs at least one stream and one chunk", data.name);
  loader::Source source{.window = kWindow, .needs_callers_thread = true};
  for (const MinibatchSource::StreamInfo& stream : data.streams) {
    source.streams.push_back({.name = stream.name,
                              .size = element_count(stream.sample),
                              .is_sparse = stream.is_sparse,
                              .is_counted = stream.defines_size});
  }
  source.open = [data](loader::Opening opening) {
    return std::make_unique<UserDeserializer>(data, std::move(opening.streams));
  };
  return source;
}

}  // namespace cntk::functions
