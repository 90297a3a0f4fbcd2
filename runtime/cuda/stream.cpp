#include "cuda/stream.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "cuda/attention_graph.h"
#include "cuda/embedded.h"
#include "cuda/owned.h"
#include "ops/shape_ops.h"

namespace cntk::cuda {
namespace {

std::shared_ptr<std::byte> allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable), "allocating host memory");
  return owned(static_cast<std::byte*>(memory), cudaFreeHost);
}

/// Whether kernels can read this memory of the host's, at the same address.
bool is_pinned(const void* address) {
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "looking at a buffer");
  return found.type == cudaMemoryTypeHost && found.devicePointer == address;
}

bool are_multiples(size_t unit, size_t bytes, const void* first, const void* second = nullptr) {
  return (bytes | reinterpret_cast<uintptr_t>(first) | reinterpret_cast<uintptr_t>(second)) % unit == 0;
}

std::shared_ptr<CUevent_st> mark(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "timing a kernel");
  std::shared_ptr<CUevent_st> owner(event, cudaEventDestroy);
  check(cudaEventRecord(event, stream), "timing a kernel");
  return owner;
}

/// One stream captures all the tasks, and is told before each which nodes of the graph come ahead of it.
void capture(const std::vector<Task>& tasks, cudaStream_t stream) {
  std::vector<std::vector<cudaGraphNode_t>> last_nodes;
  const auto go_on_after = [&](const auto& earlier) {
    std::vector<cudaGraphNode_t> nodes;
    for (const size_t task : earlier) nodes.insert(nodes.end(), last_nodes[task].begin(), last_nodes[task].end());
    std::ranges::sort(nodes);
    const size_t count = std::ranges::unique(nodes).begin() - nodes.begin();
    check(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, count, cudaStreamSetCaptureDependencies),
          "recording a graph");
  };
  std::set<size_t> loose_ends;
  for (const Task& task : tasks) {
    go_on_after(task.after);
    task.queue();
    for (const size_t earlier : task.after) loose_ends.erase(earlier);
    loose_ends.insert(last_nodes.size());
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    size_t count = 0;
    check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count), "recording a graph");
    last_nodes.emplace_back(nodes, nodes + count);
  }
  go_on_after(loose_ends);
}

}  // namespace

Grid Grid::covering(int64_t items) {
  // Small blocks spread little work over more of the card.
  const int threads = items < (1 << 16) ? 64 : 256;
  return {ceil_div(items, threads), threads};
}

CudaStream::CudaStream(const Gpu& gpu) : gpu_(gpu) {
  gpu.activate();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_ = owned(stream, cudaStreamDestroy);
  fault_ = allocate_pinned(sizeof(Fault));
  *fault() = {};
}

std::shared_ptr<std::byte> CudaStream::allocate(size_t bytes, Place place) {
  return place == Place::host ? allocate_pinned(bytes) : gpu_.allocate(bytes);
}

void CudaStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  // Between kernels, the copy engine's start and end take several times as long as a few kilobytes do.
  constexpr size_t kMostFetched = 64 << 10;
  if (!gpu_.chip.has_dependent_launch() || bytes > kMostFetched || !are_multiples(4, bytes, to, from) ||
      !is_pinned(from) || !is_device_memory(to))
    return check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle()), "copying data");
  if (fetching_.kernel == nullptr) fetching_ = gpu_.function(std::string(fetch_text));
  const auto words = static_cast<int64_t>(bytes / 4);
  launch_with(fetching_, Grid::covering(words), Fetch{to, from, words});
}

void CudaStream::copy_all(std::span<const Copy> copies) {
  constexpr size_t kMostForABlock = 64 << 10;
  Copies batch{};
  int count = 0;
  const auto flush = [&] {
    if (copying_.kernel == nullptr) copying_ = gpu_.function(std::string(copy_all_text));
    launch_with(copying_, {std::exchange(count, 0), 256}, batch);
  };
  for (const auto& [to, from, bytes] : copies) {
    if (bytes > kMostForABlock || !are_multiples(4, bytes, to, from)) {
      copy(to, from, bytes);
    } else {
      batch.pieces[count++] = {to, from, static_cast<int64_t>(bytes / 4)};
    }
    if (count == Copies::kMost) flush();
  }
  if (count > 0) flush();
}

void CudaStream::synchronize() {
  check(cudaStreamSynchronize(handle()), "running the model");
  if (fault()->node == nullptr) return;
  const Fault found = std::exchange(*fault(), {});
  with_context(format("node {}", found.node), [&] { reject_index(found.index, found.extent); });
}

bool CudaStream::is_device_memory(const void* address) const {
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "looking at a buffer");
  return found.type == cudaMemoryTypeManaged || (found.type == cudaMemoryTypeDevice && found.device == gpu_.index);
}

// Work stays on our own stream, because graphs can't be recorded on CUDA's default one, which many callers use.
void CudaStream::hand_over(cudaStream_t from, cudaStream_t to) {
  constexpr std::string_view kDoing = "joining the caller's stream";
  if (!handed_over_) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), kDoing);
    handed_over_ = owned(event, cudaEventDestroy);
  }
  check(cudaEventRecord(handed_over_.get(), from), kDoing);
  check(cudaStreamWaitEvent(to, handed_over_.get()), kDoing);
}

std::function<void()> CudaStream::record(const std::vector<Task>& tasks) {
  // Relaxed, so that other threads may allocate meanwhile.
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeRelaxed), "recording a graph");
  cudaGraph_t graph = nullptr;
  try {
    capture(tasks, handle());
  } catch (...) {
    if (cudaStreamEndCapture(handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(handle(), &graph), "recording a graph");
  const std::shared_ptr<CUgraph_st> recorded(graph, cudaGraphDestroy);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph, 0), "recording a graph");
  return [this, replay = owned(instance, cudaGraphExecDestroy)] {
    check(cudaGraphLaunch(replay.get(), handle()), "running the model");
  };
}

void CudaStream::launch(const Function& function, const Grid& grid, void** arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) refuse("a tensor is too large for one GPU kernel");
  cudaLaunchAttribute attribute{};
  if (grid.blocks_wait_for_each_other) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else if (gpu_.chip.has_dependent_launch()) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t launch{dim3(grid.blocks), dim3(grid.threads), grid.shared_bytes, handle(), &attribute, 1};
  check(cudaLaunchKernelExC(&launch, function.kernel, arguments), "starting a kernel");
}

void CudaStream::fill(void* memory, int byte, size_t bytes) {
  if (bytes == 0) return;
  if (!gpu_.chip.has_dependent_launch() || !are_multiples(16, bytes, memory))
    return check(cudaMemsetAsync(memory, byte, bytes, handle()), "running the model");
  if (filling_.kernel == nullptr) filling_ = gpu_.function(std::string(fill_text));
  const auto runs = static_cast<int64_t>(bytes / 16);
  launch_with(filling_, Grid::covering(runs), Fill{memory, 0x01010101U * static_cast<uint8_t>(byte), runs});
}

float CudaStream::time(const std::function<void()>& work) {
  constexpr int kRepeats = 4;
  work();
  const std::function<void()> replay = record({{[&] {
    for (int i = 0; i < kRepeats; ++i) work();
  }}});
  replay();
  const auto start = mark(handle());
  replay();
  const auto end = mark(handle());
  check(cudaEventSynchronize(end.get()), "timing a kernel");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing a kernel");
  return milliseconds / kRepeats;
}

cublasLtContext* CudaStream::cublas() {
  if (cublas_) return cublas_.get();
  cublasLtHandle_t created = nullptr;
  if (const cublasStatus_t status = cublasLtCreate(&created); status != CUBLAS_STATUS_SUCCESS)
    fail_device("cuBLASLt can't start: {}", cublasLtGetStatusString(status));
  cublas_ = owned(created, cublasLtDestroy);
  return created;
}

cudnnContext* CudaStream::cudnn() {
  if (cudnn_) return cudnn_.get();
  cudnnHandle_t created = nullptr;
  cudnnStatus_t status = cudnnCreate(&created);
  if (status == CUDNN_STATUS_SUCCESS) {
    cudnn_ = owned(created, cudnnDestroy);
    status = cudnnSetStream(created, handle());
  }
  if (status != CUDNN_STATUS_SUCCESS)
    fail_device("cuDNN {} can't start: {}", cudnnGetVersion(), cudnnGetErrorString(status));
  return created;
}

AttentionPlans& CudaStream::attention_plans() {
  if (!attention_plans_) attention_plans_ = std::make_shared<AttentionPlans>();
  return *attention_plans_;
}

}  // namespace cntk::cuda
