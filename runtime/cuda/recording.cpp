#include "cuda/recording.h"

#include <algorithm>
#include <set>

#include "cuda/owned.h"

namespace cntk::cuda {
namespace {

constexpr std::string_view kDoing = "recording a graph";

/// Sets a pointer while it lasts.
auto activating(GraphRecording*& active, GraphRecording* recording) {
  active = recording;
  const auto clear = [](GraphRecording** pointer) { *pointer = nullptr; };
  return std::unique_ptr<GraphRecording*, decltype(clear)>(&active, clear);
}

}  // namespace

GraphRecording::GraphRecording(const std::vector<Task>& tasks, cudaStream_t stream, GraphRecording*& active)
    : stream_(stream), active_(active) {
  // Relaxed, so that other threads may allocate meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), kDoing);
  cudaGraph_t graph = nullptr;
  try {
    const auto held = activating(active_, this);
    capture(tasks);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), kDoing);
  graph_ = owned(graph, cudaGraphDestroy);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph, 0), kDoing);
  instance_ = owned(instance, cudaGraphExecDestroy);
}

std::span<const cudaGraphNode_t> GraphRecording::latest_nodes() const {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count), kDoing);
  return {nodes, count};
}

// One stream captures all the tasks, and is told before each which nodes of the graph come ahead of it.
void GraphRecording::capture(const std::vector<Task>& tasks) {
  std::vector<std::vector<cudaGraphNode_t>> last_nodes;
  const auto go_on_after = [&](const auto& earlier) {
    if (earlier.size() == 1 && *earlier.begin() + 1 == last_nodes.size()) return;
    std::vector<cudaGraphNode_t> nodes;
    for (const size_t task : earlier) nodes.insert(nodes.end(), last_nodes[task].begin(), last_nodes[task].end());
    std::ranges::sort(nodes);
    const size_t count = std::ranges::unique(nodes).begin() - nodes.begin();
    check(cudaStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, count, cudaStreamSetCaptureDependencies),
          kDoing);
  };
  std::set<size_t> loose_ends;
  for (const Task& task : tasks) {
    go_on_after(task.after);
    parts_.emplace_back();
    task.queue();
    for (const size_t earlier : task.after) loose_ends.erase(earlier);
    loose_ends.insert(last_nodes.size());
    const std::span nodes = latest_nodes();
    last_nodes.emplace_back(nodes.begin(), nodes.end());
  }
  go_on_after(loose_ends);
}

void GraphRecording::replay() { check(cudaGraphLaunch(instance_.get(), stream_), "running the model"); }

bool GraphRecording::update(size_t task, const std::function<void()>& queue) {
  if (parts_[task].has_other_work) return false;
  to_replace_ = parts_[task].kernels;
  const auto held = activating(active_, this);
  try {
    queue();
  } catch (const NotUpdatable&) {
    return false;
  }
  return to_replace_.empty();
}

void GraphRecording::launch(const cudaLaunchConfig_t& settings, cudaKernel_t kernel, void** arguments,
                            bool is_cooperative) {
  // An update can't change whether a node is cooperative.
  if (is_cooperative) expect_other_work();
  if (!instance_) {
    check(cudaLaunchKernelExC(&settings, kernel, arguments), kDoing);
    parts_.back().kernels.push_back(latest_nodes().front());
    return;
  }
  const cudaKernelNodeParams node{
      kernel,    settings.gridDim, settings.blockDim, static_cast<unsigned>(settings.dynamicSmemBytes),
      arguments, nullptr};
  if (to_replace_.empty() || cudaGraphExecKernelNodeSetParams(instance_.get(), to_replace_[0], &node) != cudaSuccess) {
    cudaGetLastError();
    throw NotUpdatable();
  }
  to_replace_ = to_replace_.subspan(1);
}

}  // namespace cntk::cuda
