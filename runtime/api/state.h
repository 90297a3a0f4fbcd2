#pragma once

#include "api/model.h"
#include "api/state_rows.h"
#include "exec/executor.h"

namespace cntk {

/// What one sequence of a streaming model remembers. It stays on the model's device.
class State {
 public:
  explicit State(std::shared_ptr<const Model> model);

  void reset();
  /// Of a decoder: the tokens that it remembers, and forgetting all but the first few.
  int64_t length() const { return length_; }
  void truncate(int64_t length);
  /// Format 1, little-endian: "CNTKSTATE", a version byte, a byte that is 1 once the sequence has begun, and then for
  /// each part an int64 count and as many float64. A part of a KV cache is [heads, length, width].
  std::string save() const;
  /// Changes nothing if it fails.
  void restore(std::string_view bytes);

  const Model& model() const { return *model_; }

 private:
  friend class StateCarrier;
  friend class DecoderSession;

  std::vector<Tensor> parts() const;
  void set_parts(const std::vector<Tensor>& parts, bool has_begun);

  const std::shared_ptr<const Model> model_;
  StateRows::Row row_;                 // null until the sequence has begun; never written again, so copies share it
  std::shared_ptr<CacheBlock> cache_;  // written only while no copy shares it
  int64_t length_ = 0;
};

/// Fails unless they all belong to the model, and are different.
void check_states(std::span<State* const> states, const Model& model);

/// Carries states into a session's run, and out of it into new rows, so that a run that fails changes none.
class StateCarrier {
 public:
  /// Queues the work ahead of a run. With no states, all `batch` sequences start afresh.
  void feed(std::span<State* const> states, int64_t batch, const Model& model, const ModelGraph& variant,
            Executor& executor, Stream& stream);
  /// Queues the work after it.
  void collect(std::span<State* const> states, const ModelGraph& variant, const Executor& executor, Stream& stream);
  /// Once the stream has finished.
  void commit(std::span<State* const> states);

 private:
  std::vector<Arena> inputs_;  // the parts, and then the flags of the sequences that go on
  std::vector<Stream::Copy> copies_;
  std::vector<StateRows::Row> next_;
};

}  // namespace cntk
