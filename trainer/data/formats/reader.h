#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace cntk::data {

class ClassNames;

/// Takes a sentence for the user. It may be called from any thread.
using Warn = std::function<void(const std::string& message)>;

/// A stream that someone wants from a file.
struct StreamRequest {
  std::vector<std::string> names;  ///< any of these; messages use the first
  Ints sample;                     ///< its shape; -1 where the data decides
  DType dtype = DType::f32;        ///< of the input that it feeds
  bool is_label = false;           ///< a class number may stand for a one-hot sample
  /// How text is kept. Unless one is asked for, its first sample decides.
  enum class Storage { any, dense, sparse } storage = Storage::any;
  std::shared_ptr<const ClassNames> class_names;  ///< that a label may be written as
  /// Of the columns that fed the input in training, a line each. Empty if they are not known.
  std::string headings;

  /// The number of values in a sample, or -1.
  int64_t size() const;
  bool is_called(std::string_view name) const;
  /// The class that a label stands for, by its name or number.
  double class_of(const std::string& label) const;
};

/// The samples of one stream, for the sequences of a batch.
struct StreamData {
  explicit StreamData(const StreamRequest& request);

  int64_t rows() const { return sequence_starts.back(); }
  int64_t length(size_t sequence) const { return sequence_starts[sequence + 1] - sequence_starts[sequence]; }
  bool is_sparse() const { return !row_starts.empty(); }
  int64_t value_count() const;
  /// Of the values as they are kept: floats, doubles, or integers of 64 bits.
  DType dtype() const;
  const void* data() const;
  /// The position of the largest value of a row; the first, among equals.
  int64_t best_of(int64_t row) const;
  double value_at(int64_t index) const;

  /// Appends a number to the values.
  void add(double value);
  /// Appends a one-hot sample, which is sparse unless there are dense ones already. One of a single value holds the
  /// number itself.
  void add_class(double number);
  /// Appends a sequence: the rows [begin, end) of a stream of the same type and storage.
  void add_sequence(const StreamData& from, int64_t begin, int64_t end);
  /// Drops all that follows the first `count` sequences.
  void keep_sequences(size_t count);
  /// Fills in the size that the request left open, from the number of values in a sample.
  void settle_shape(int64_t count);

  Ints sample;
  std::variant<std::vector<float>, std::vector<double>, Ints, std::vector<uint64_t>> values;
  Ints row_starts;  ///< empty if the stream is dense
  Ints columns;
  Ints sequence_starts{0};
};

struct Batch {
  Batch() = default;
  explicit Batch(const std::vector<StreamRequest>& requests) : streams(requests.begin(), requests.end()) {}

  size_t size() const { return ids.size(); }
  Batch select(std::span<const size_t> sequences) const;

  std::vector<StreamData> streams;  ///< in the order of the requests
  std::vector<std::string> ids;
  Ints lines;  ///< where each sequence begins; 0 if the file has no lines
};

/// A batch ends with the first sequence that reaches any of these.
struct BatchLimit {
  int64_t sequences = INT64_MAX;
  int64_t rows = INT64_MAX;
  int64_t values = INT64_MAX;

  bool is_reached_by(const Batch& batch) const;
};

/// Every `count`th sequence, so that separate jobs can share a file.
struct Shard {
  int64_t index = 0;
  int64_t count = 1;

  bool holds(int64_t sequence) const { return sequence % count == index; }
};

/// Reads a file's sequences in order. Errors name the file, and the line if it has lines.
class Reader {
 public:
  virtual ~Reader() = default;
  /// Empty at the end.
  virtual Batch read(const BatchLimit& limit) = 0;
  /// The share of the file that has been read, or a negative number if that is unknown.
  virtual double progress() const = 0;
  /// How many of the file's sequences have been reported and left out so far.
  virtual int64_t left_out() const { return 0; }
  /// Of a stream's columns, a line each, if they tell them apart.
  virtual std::string headings_of(size_t /*stream*/) const { return {}; }
};

}  // namespace cntk::data
