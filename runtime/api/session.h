#pragma once

#include <list>

#include "api/cache_carrier.h"
#include "api/feed.h"
#include "api/model.h"
#include "api/state.h"
#include "exec/executor.h"

namespace cntk {

/// A caller's buffer for an output.
struct OutputBuffer {
  void* values = nullptr;
  size_t bytes = 0;
  bool on_gpu = false;
  /// It is only for kernels to write into. A run that can't do that, as when it is too small, takes it back.
  bool is_offer = false;
};

/// The memory, threads and stream with which one caller at a time runs a model.
class Session {
 public:
  Session(std::shared_ptr<const Model> model, int threads, bool profile);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Model& model() const { return *model_; }
  const std::shared_ptr<const Model>& shared_model() const { return model_; }
  Stream& stream() const { return *stream_; }

  const Port& input(size_t index) const { return model_->input(index); }
  void set_input(size_t index, const TensorView& data);
  /// An input that has a default gets it again.
  void unset_input(size_t index);
  /// Holds for all later runs. An empty one gives the output back to the session.
  void set_output(size_t index, const OutputBuffer& destination);
  /// With no states, every sequence starts afresh.
  void run(std::span<State* const> states = {});
  /// With states of the session's own: sequence i goes on from the last such call unless resets[i].
  void run_with_resets(std::span<const uint8_t> resets);
  /// Runs in order with a stream of the caller's, and does not wait.
  void enqueue(void* foreign_stream);
  void wait();
  /// At its destination; otherwise in host memory, until the next input or run.
  TensorView output(size_t index);

  // For a model with a KV cache.

  /// Sets an input to the first rows of a block's part. Without a block, only run_on() may follow.
  void set_past(size_t index, std::span<const int64_t> shape, std::shared_ptr<const CacheBlock> block);
  /// While on, runs leave their presents where the host can read them in place, and where a later run can extend them.
  void set_shows_presents(bool on) { shows_presents_ = on; }
  /// Those of the last run, or null if they are only to be had as outputs.
  std::shared_ptr<const CacheBlock> shown_presents() const;
  /// Runs on sequences that have their own blocks, and writes into those. There are then no presents.
  void run_on(std::span<const portable::CacheRow> rows);

  /// Runs on inputs in which null values stand for zeros, and leaves none set.
  void prepare(std::span<const TensorView> inputs);
  /// Gives back all memory but the states', and leaves no input set.
  void trim();
  /// From any thread. While it is set, runs throw Cancelled.
  void set_cancelled(bool cancelled) { stream_->cancelled = cancelled; }

  /// How often it has met new sizes.
  int64_t preparations() const;
  /// Slowest first.
  std::vector<StepTime> profile() const;

 private:
  struct Runner {
    std::shared_ptr<const Variant> variant;
    std::unique_ptr<Executor> executor;
  };

  /// An output of the graph, in host memory.
  struct Download {
    Arena memory;
    bool is_wanted = false;  ///< The caller has asked for it, and so will again.
    bool is_queued = false;
  };

  /// Makes its runner the current one, and binds the sizes.
  void choose_variant(const onnx::CallSizes& call);
  /// After a run has failed, chooses a variant that assumes less, if that may help.
  bool choose_again(onnx::CallSizes& call, std::vector<std::shared_ptr<const Variant>>& tried);
  void bind_inputs();
  void feed_states(std::span<State* const> states);
  void feed_caches();
  std::span<const int64_t> cache_starts();
  /// The part of the cache that an output of the graph stands for; -1 if none.
  int present_at(int position) const;
  const void* result(int position);
  void attempt(std::span<State* const> states);
  void queue(std::span<State* const> states);
  void offer_destinations();
  void fill_destinations();
  size_t bytes_of(int position) const;
  bool is_on_gpu(int position) const;
  void queue_download(int position);
  const void* download(int position);

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Stream> stream_;
  bool profiles_;
  std::vector<Feed> feeds_;
  std::list<Runner> runners_;  // the most recently used first
  Runner* runner_ = nullptr;
  bool has_outputs_ = false;
  bool is_pending_ = false;  // work has been enqueued, and not waited for
  bool is_preparing_ = false;
  Sizes sizes_;

  std::vector<Download> downloads_;  // one for each output of the graph
  std::vector<Extents> output_extents_;
  std::vector<OutputBuffer> destinations_;
  std::vector<State> own_states_;
  StateCarrier carrier_;
  std::unique_ptr<CacheCarrier> caches_;
  std::span<const portable::CacheRow> cache_rows_;  // during run_on()
  bool shows_presents_ = false;
  int64_t calls_ = 0;
  DeviceCopy call_number_;
};

}  // namespace cntk
