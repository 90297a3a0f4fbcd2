#include "data/formats/arrays.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/integers.h"

namespace cntk::data {
namespace {

/// An array as [batch, time, sample...].
struct ArraySource {
  ArraySource(const Arrays& arrays, const StreamRequest& request)
      : array(array_for(arrays, request)), sample(request.sample) {
    const Extents& extents = array.extents();
    const auto ends_with_sample = [&](size_t lead) {
      if (extents.size() < lead) return false;
      const std::span rest = std::span(extents).subspan(lead);
      if (std::ranges::equal(rest, request.sample,
                             [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; })) {
        sample.assign(rest.begin(), rest.end());
        return true;
      }
      // Sizes of 1 aside, a sample has its own shape or is flat.
      const auto without_ones = [](Ints sizes) { return std::erase(sizes, 1), sizes; };
      const Ints given = without_ones({rest.begin(), rest.end()});
      return given == without_ones(request.sample) || given == Ints{request.size()};
    };
    holds_classes = request.is_label && request.size() > 1 && !ends_with_sample(1) && !ends_with_sample(2) &&
                    (extents.size() == 1 || extents.size() == 2);
    if (holds_classes ? extents.size() == 2 : !ends_with_sample(1)) {
      if (!holds_classes && !ends_with_sample(2)) {
        fail("array {} has the shape {}; expected a batch axis, perhaps a time axis, and then {}",
             quote(request.names[0]), to_string(extents), to_string(sample));
      }
      time = extents[1];
    }
    lengths.assign(extents[0], time);
  }

  void take_lengths(const std::string& name, const Tensor& given) {
    if (given.size() != std::ssize(lengths))
      fail("array {} has {} lengths, for {} sequences", quote(name), given.size(), lengths.size());
    lengths = given.to_ints();
    for (const int64_t length : lengths) {
      if (length < 0 || length > time)
        fail("array {} holds {}, but there is room for {} frames", quote(name), length, time);
    }
  }

  void append(int64_t sequence, StreamData& stream) const {
    const int64_t width = element_count(sample);
    stream.sequence_starts.push_back(stream.rows() + lengths[sequence]);
    if (holds_classes) {
      for (int64_t t = 0; t < lengths[sequence]; ++t) stream.add_class(array.at(sequence * time + t));
      return;
    }
    std::visit(
        [&](auto& values) {
          const size_t start = values.size();
          values.resize(start + lengths[sequence] * width);
          convert(array.data<std::byte>() + sequence * time * width * size_of(array.dtype()), array.dtype(), 1,
                  values.data() + start, stream.dtype(), 1, lengths[sequence] * width);
        },
        stream.values);
  }

  Tensor array;
  Ints sample;
  int64_t time = 1;
  bool holds_classes = false;
  Ints lengths;
};

class ArrayReader final : public Reader {
 public:
  ArrayReader(const Arrays& arrays, std::vector<StreamRequest> requests, Shard shard)
      : requests_(std::move(requests)), step_(shard.count), next_(shard.index) {
    const Arrays::value_type* first_lengths = nullptr;
    for (StreamRequest& request : requests_) {
      ArraySource& source = sources_.emplace_back(arrays, request);
      request.sample = source.sample;
      if (source.lengths.size() != sources_[0].lengths.size()) {
        fail("array {} has {} samples, but {} has {}", quote(request.names[0]), source.lengths.size(),
             quote(requests_[0].names[0]), sources_[0].lengths.size());
      }
      // Without lengths of its own, an array padded like the first shares the first one's.
      const Arrays::value_type* lengths = source.time == sources_[0].time ? first_lengths : nullptr;
      for (const std::string& name : request.names) {
        if (const auto found = arrays.find(name + "_lengths"); found != arrays.end()) lengths = &*found;
      }
      if (sources_.size() == 1) first_lengths = lengths;
      if (lengths != nullptr) source.take_lengths(lengths->first, lengths->second);
    }
    count_ = std::ssize(sources_.at(0).lengths);
    if (count_ == 0) fail("the arrays are empty: they hold no samples");
  }

  Batch read(const BatchLimit& limit) override {
    Batch batch(requests_);
    for (; next_ < count_ && !limit.is_reached_by(batch); next_ += step_) {
      for (size_t i = 0; i < sources_.size(); ++i) sources_[i].append(next_, batch.streams[i]);
      batch.ids.push_back(std::to_string(next_));
      batch.lines.push_back(0);
    }
    return batch;
  }

  double progress() const override { return static_cast<double>(next_) / static_cast<double>(count_); }

 private:
  std::vector<StreamRequest> requests_;
  std::vector<ArraySource> sources_;
  int64_t step_;
  int64_t next_;
  int64_t count_ = 0;
};

}  // namespace

const Tensor& array_for(const Arrays& arrays, const StreamRequest& request) {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays) {
    names.push_back(quote(name));
    if (!request.is_called(name)) continue;
    if (!is_real(request.dtype) && array.dtype() != request.dtype) {
      with_context("array " + quote(name), [&] {
        for (int64_t i = 0; i < array.size(); ++i) check_integer(array.at(i), request.dtype);
      });
    }
    return array;
  }
  fail("there is no array {}; the file has {}{}", quote(request.names[0]), names.empty() ? "none" : join(names),
       request.is_label ? "" : ". To feed an input from an array of another name, give --alias INPUT=ARRAY");
}

Arrays read_arrays(const std::string& path, const std::vector<StreamRequest>& requests) {
  return read_npz(path, [&](const std::string& name) {
    return name.ends_with("_lengths") ||
           std::ranges::any_of(requests, [&](const auto& request) { return request.is_called(name); });
  });
}

std::unique_ptr<Reader> open_arrays(const Arrays& arrays, std::vector<StreamRequest> requests, Shard shard) {
  return std::make_unique<ArrayReader>(arrays, std::move(requests), shard);
}

}  // namespace cntk::data
