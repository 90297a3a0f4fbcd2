#include "cuda/stream.h"

#include <cublasLt.h>
#include <cudnn_graph.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cuda/embedded.h"
#include "cuda/owned.h"
#include "ops/shape_ops.h"

namespace cntk::cuda {
namespace {

cudaPointerAttributes attributes_of(const void* address) {
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "looking at a buffer");
  return found;
}

int type_code(DType type) {
  if (type == DType::f32) return MatrixCopies::kFloat32;
  if (!is_half(type)) refuse("a GPU does not copy matrices of {}", name_of(type));
  return type == DType::f16 ? MatrixCopies::kFloat16 : MatrixCopies::kBfloat16;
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

}  // namespace

Grid Grid::covering(int64_t items) {
  // Small blocks spread little work over more of the card.
  const int threads = items < (1 << 16) ? 64 : 256;
  return {ceil_div(items, threads), threads};
}

CudaStream::CudaStream(const Gpu& gpu, int threads) : gpu_(gpu), staging_(threads) {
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

const Function& CudaStream::mover(std::string_view text) {
  const auto found = std::ranges::find(movers_, text.data(), &std::pair<const char*, Function>::first);
  return (found != movers_.end() ? *found : movers_.emplace_back(text.data(), gpu_.function(std::string(text)))).second;
}

void CudaStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const cudaPointerAttributes source = attributes_of(from);
  // A recording would read its source later.
  const bool is_staged = source.type == cudaMemoryTypeUnregistered && recording_ == nullptr;
  const bool is_pinned = source.type == cudaMemoryTypeHost && source.devicePointer == from;
  if ((is_staged || is_pinned) && is_device_memory(to)) {
    constexpr size_t kFewestOverlapped = 256 << 10;
    if (is_staged && bytes >= kFewestOverlapped) return staging_.upload(to, from, bytes, handle());
    // Between kernels, the copy engine's start and end take several times as long as a few kilobytes do.
    if (gpu_.chip.has_dependent_launch() && bytes <= Staging::kMostSmallBytes && are_multiples(4, bytes, to, from)) {
      const auto words = static_cast<int64_t>(bytes / 4);
      if (const void* pinned = is_pinned ? from : staging_.small_copy(from, bytes))
        return launch_with(mover(fetch_text), Grid::covering(words), Fetch{to, pinned, words});
    }
  }
  // A graph's copy holds on to its allocations, and crashes if one is replaced by another at the same address.
  if (recording_ != nullptr && source.devicePointer == from && attributes_of(to).devicePointer == to) {
    const int64_t unit = are_multiples(16, bytes, to, from) ? 16 : are_multiples(4, bytes, to, from) ? 4 : 1;
    const int64_t count = static_cast<int64_t>(bytes) / unit;
    return launch_with(mover(copy_text), Grid::covering(count), PlainCopy{to, from, count, unit});
  }
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle()), "copying data");
}

void CudaStream::copy_matrices(std::span<const MatrixCopy> copies) {
  constexpr int kThreads = 256;
  constexpr int64_t kElementsForABlock = 4 * int64_t{kThreads};
  for (size_t first = 0; first < copies.size(); first += MatrixCopies::kMost) {
    const std::span some = copies.subspan(first, std::min<size_t>(MatrixCopies::kMost, copies.size() - first));
    MatrixCopies batch{};
    int64_t largest = 0;
    std::ranges::transform(some, std::begin(batch.pieces), [&](const MatrixCopy& copy) {
      largest = std::max(largest, copy.rows * copy.columns);
      return MatrixCopies::Piece{copy.to,   copy.from,    copy.to_stride,          copy.from_stride,
                                 copy.rows, copy.columns, type_code(copy.to_type), type_code(copy.from_type)};
    });
    batch.blocks_each = static_cast<int>(std::min(ceil_div(largest, kElementsForABlock), 8 * gpu_.chip.processors));
    launch_with(mover(copy_matrices_text), {std::ssize(some) * batch.blocks_each, kThreads}, batch);
  }
}

void CudaStream::copy_all(std::span<const Copy> copies) {
  constexpr size_t kMostForABlock = 64 << 10;
  Copies batch{};
  int count = 0;
  const auto flush = [&] { launch_with(mover(copy_all_text), {std::exchange(count, 0), 256}, batch); };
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
  staging_.clear();
  if (fault()->node == nullptr) return;
  const Fault found = std::exchange(*fault(), {});
  with_context(format("node {}", found.node), [&] { reject_index(found.index, found.extent); });
}

bool CudaStream::is_device_memory(const void* address) const {
  const cudaPointerAttributes found = attributes_of(address);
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

std::unique_ptr<Recording> CudaStream::record(const std::vector<Task>& tasks) {
  return std::make_unique<GraphRecording>(tasks, stream_.get(), recording_);
}

void CudaStream::compile_ahead(const std::function<void()>& foresee) {
  for (const std::string_view text : {fetch_text, copy_text, copy_all_text, copy_matrices_text, fill_text}) mover(text);
  foresee();
  gpu_.compile_pending();
}

void CudaStream::launch(const Function& function, const Grid& grid, void** arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) refuse("a tensor is too large for one GPU kernel");
  cudaLaunchAttribute attribute{};
  if (grid.blocks_wait_for_each_other) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
  } else if (gpu_.chip.has_dependent_launch() && !grid.needs_even_spread) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t launch{dim3(grid.blocks), dim3(grid.threads), grid.shared_bytes,
                                  stream_.get(),     &attribute,         1};
  cudaKernel_t kernel = gpu_.loaded(function);
  if (recording_ != nullptr) return recording_->launch(launch, kernel, arguments, grid.blocks_wait_for_each_other);
  check(cudaLaunchKernelExC(&launch, kernel, arguments), "starting a kernel");
}

void CudaStream::fill(void* memory, int byte, size_t bytes) {
  if (bytes == 0) return;
  if (!gpu_.chip.has_dependent_launch() || !are_multiples(16, bytes, memory))
    return check(cudaMemsetAsync(memory, byte, bytes, handle()), "running the model");
  const auto runs = static_cast<int64_t>(bytes / 16);
  launch_with(mover(fill_text), Grid::covering(runs), Fill{memory, 0x01010101U * static_cast<uint8_t>(byte), runs});
}

float CudaStream::time(const std::function<void()>& work) {
  constexpr int kRepeats = 4;
  work();
  const std::unique_ptr<Recording> recording = record({{[&] {
    for (int i = 0; i < kRepeats; ++i) work();
  }}});
  recording->replay();
  const auto start = mark(handle());
  recording->replay();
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
  cudaStream_t stream = handle();
  if (cudnn_) return cudnn_.get();
  cudnnHandle_t created = nullptr;
  cudnnStatus_t status = cudnnCreate(&created);
  if (status == CUDNN_STATUS_SUCCESS) {
    cudnn_ = owned(created, cudnnDestroy);
    status = cudnnSetStream(created, stream);
  }
  if (status != CUDNN_STATUS_SUCCESS)
    fail_device("cuDNN {} can't start: {}", cudnnGetVersion(), cudnnGetErrorString(status));
  return created;
}

}  // namespace cntk::cuda
