#pragma once

#include "api/feed.h"
#include "api/model.h"
#include "api/state.h"
#include "exec/executor.h"

namespace cntk {

/// The memory, threads and stream with which one caller at a time runs a model.
class Session {
 public:
  Session(std::shared_ptr<const Model> model, int threads, bool profile);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Model& model() const { return *model_; }

  void set_input(size_t index, const TensorView& data);
  /// With no states, every sequence starts afresh.
  void run(std::span<State* const> states = {});
  /// In host memory, until the next input or run.
  TensorView output(size_t index);

  /// Slowest first.
  std::vector<StepTime> profile() const;

 private:
  struct Runner {
    const Model::Variant* variant;
    std::unique_ptr<Executor> executor;
  };
  struct Carried {
    std::vector<std::byte> host;
    DeviceCopy device;
  };

  Runner& runner_for_inputs();
  void bind_size(const Dim& dim, int64_t size, size_t input);
  void bind_inputs();
  void feed_states(std::span<State* const> states);
  void update_states(std::span<State* const> states);
  const void* download(int position);

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Stream> stream_;
  bool profiles_;
  std::vector<Feed> feeds_;
  std::array<Runner, 2> runners_{};  // one for each variant
  Runner* runner_ = nullptr;
  bool has_outputs_ = false;
  Sizes sizes_;

  std::vector<Arena> downloads_;  // one for each output of the graph
  std::vector<Extents> output_extents_;
  std::vector<Carried> carried_;  // the model's states, and then the flags of the sequences that continue
  int64_t calls_ = 0;
  DeviceCopy call_number_;
};

}  // namespace cntk
