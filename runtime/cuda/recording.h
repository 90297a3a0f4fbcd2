#pragma once

#include "cuda/gpu.h"
#include "exec/device.h"

namespace cntk::cuda {

/// A CUDA graph, whose kernels can be replaced in place.
class GraphRecording final : public Recording {
 public:
  /// While it captures or updates, `active` points to it, and the stream must tell it of all that is queued.
  GraphRecording(const std::vector<Task>& tasks, cudaStream_t stream, GraphRecording*& active);

  void replay() override;
  bool update(size_t task, const std::function<void()>& queue) override;

  /// In the place of launching one of our kernels.
  void launch(const cudaLaunchConfig_t& settings, cudaKernel_t kernel, void** arguments, bool is_cooperative);
  /// Ahead of anything else, such as a library's call. It throws if that must not take place.
  void expect_other_work() {
    if (instance_) throw NotUpdatable();
    parts_.back().has_other_work = true;
  }

 private:
  struct NotUpdatable : std::exception {};
  /// What a task has put in the graph.
  struct Part {
    std::vector<cudaGraphNode_t> kernels;
    bool has_other_work = false;
  };

  void capture(const std::vector<Task>& tasks);
  std::span<const cudaGraphNode_t> latest_nodes() const;

  cudaStream_t stream_;
  GraphRecording*& active_;
  std::vector<Part> parts_;
  std::span<const cudaGraphNode_t> to_replace_;
  std::shared_ptr<CUgraph_st> graph_;  // whose nodes name those of the instance
  std::shared_ptr<CUgraphExec_st> instance_;
};

}  // namespace cntk::cuda
