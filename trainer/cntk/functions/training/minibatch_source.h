#pragma once

#include <map>

#include "base/fork.h"
#include "config/config.h"
#include "data/loader/cursor.h"
#include "functions/batch.h"

namespace cntk::functions {

/// Minibatches from the deserialisers of a `reader` section, read ahead on threads of its own. They hold whole
/// sequences, unless the section truncates them, and go on from one sweep into the next. Calls from several threads
/// take turns.
class MinibatchSource {
 public:
  struct StreamInfo {
    std::string name;
    Ints sample;  ///< row-major
    bool is_sparse = false;
    DType dtype = DType::f32;
    bool defines_size = false;  ///< only for UserData: its frames are the samples that are counted
  };

  /// A deserialiser of the caller's own. Only the thread that calls next() calls it.
  struct UserData {
    std::string name;
    std::vector<StreamInfo> streams;
    size_t chunks = 0;
    /// A batch for each stream, with equally many sequences. Without sequence starts, each row is one.
    std::function<std::vector<Batch>(size_t chunk)> read;
  };

  struct Options {
    int64_t most_samples = INT64_MAX;
    int64_t most_sweeps = INT64_MAX;
    /// By name, for streams whose samples are not flat.
    std::map<std::string, Ints> shapes;
    std::optional<UserData> user;
    /// Otherwise it parses one chunk, or decodes one minibatch of images, at a time.
    bool is_parallel = true;
  };

  struct Minibatch {
    std::vector<Batch> streams;  ///< in the order of streams()
    bool ends_sweep = false;
  };

  /// Opens the data.
  MinibatchSource(Setting reader, Options options);
  ~MinibatchSource();

  const std::vector<StreamInfo>& streams() const { return streams_; }
  bool is_endless() const { return options_.most_samples == INT64_MAX && options_.most_sweeps == INT64_MAX; }

  /// Up to so many samples, but at least a sequence for each worker; empty at the end. Workers get their shares of the
  /// same minibatches.
  std::optional<Minibatch> next(int64_t samples, int64_t worker = 0, int64_t workers = 1);

  /// It is the same for all workers, and suits any source of the same data and settings.
  Ints position();
  void seek(const Ints& position);
  /// To where it would be after so many samples, which is all that CNTK saved. It reads the data on the way.
  void seek_sample(int64_t samples);

  /// What has been found wrong with the data since the last call, a sentence each.
  std::vector<std::string> take_warnings();

 private:
  struct Reading;

  /// The child of a fork opens the data again.
  Reading& reading();

  std::vector<StreamInfo> streams_;
  std::recursive_mutex mutex_;
  loader::Cursor cursor_;
  Setting reader_;
  Options options_;
  ProcessLocal<Reading> reading_;
};

}  // namespace cntk::functions
