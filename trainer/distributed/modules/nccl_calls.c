#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

_Static_assert(sizeof(ncclUniqueId) == CNTK_NCCL_ID_BYTES, "NCCL has changed its ids");

#define TRY_CUDA(call)                                            \
  do {                                                            \
    const cudaError_t status = (call);                            \
    if (status != cudaSuccess) return cudaGetErrorString(status); \
  } while (0)

#define TRY_NCCL(call)                                    \
  do {                                                    \
    const ncclResult_t status = (call);                   \
    if (status != ncclSuccess) return failure_of(status); \
  } while (0)

/// The status only names a kind of error, such as "unhandled system error".
static const char* failure_of(ncclResult_t status) {
  const char* detail = ncclGetLastError(NULL);
  return detail != NULL && *detail != 0 ? detail : ncclGetErrorString(status);
}

struct Group {
  ncclComm_t ranks;
  cudaStream_t stream;
  int size;
};

static const char* identify_gpu(void* id) {
  int device = 0;
  struct cudaDeviceProp properties;
  TRY_CUDA(cudaGetDevice(&device));
  TRY_CUDA(cudaGetDeviceProperties(&properties, device));
  memcpy(id, &properties.uuid, CNTK_GPU_ID_BYTES);
  return NULL;
}

static const char* make_id(void* id) {
  TRY_NCCL(ncclGetUniqueId(id));
  return NULL;
}

static const char* join(const void* id, int rank, int size, void** made) {
  struct Group* group = *made = calloc(1, sizeof(struct Group));
  if (group == NULL) return "out of memory";
  group->size = size;
  TRY_CUDA(cudaStreamCreateWithFlags(&group->stream, cudaStreamNonBlocking));
  TRY_NCCL(ncclCommInitRank(&group->ranks, size, *(const ncclUniqueId*)id, rank));
  return NULL;
}

static void leave(void* made) {
  struct Group* group = made;
  cudaStreamSynchronize(group->stream);
  // Unlike ncclCommDestroy, it waits for no other rank, which may have failed.
  ncclCommAbort(group->ranks);
  cudaStreamDestroy(group->stream);
  free(group);
}

static const char* pair_with_each(const struct Group* group, const char* from, char* to, size_t count) {
  for (int peer = 0; peer < group->size; ++peer) {
    TRY_NCCL(ncclSend(from + peer * count, count, ncclChar, peer, group->ranks, group->stream));
    TRY_NCCL(ncclRecv(to + peer * count, count, ncclChar, peer, group->ranks, group->stream));
  }
  return NULL;
}

static const char* all_to_all(const struct Group* group, const char* from, char* to, size_t count) {
  TRY_NCCL(ncclGroupStart());
  // Even after a failure it must be ended, or it would swallow the thread's later calls.
  const char* failure = pair_with_each(group, from, to, count);
  TRY_NCCL(ncclGroupEnd());
  return failure;
}

static const char* queue(const struct Group* group, enum cntk_collective collective, const void* from, void* to,
                         size_t count) {
  if (collective == CNTK_ALL_TO_ALL) return all_to_all(group, from, to, count);
  const ncclDataType_t type = collective == CNTK_SUM_HALVES    ? ncclHalf
                              : collective == CNTK_SUM_DOUBLES ? ncclDouble
                                                               : ncclFloat;
  TRY_NCCL(collective == CNTK_ALL_GATHER ? ncclAllGather(from, to, count, ncclChar, group->ranks, group->stream)
                                         : ncclAllReduce(from, to, count, type, ncclSum, group->ranks, group->stream));
  return NULL;
}

static const char* start(void* made, enum cntk_collective collective, const void* from, void* to, size_t count,
                         void* stream, void** done) {
  const struct Group* group = made;
  cudaEvent_t event = NULL;
  TRY_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  *done = event;
  TRY_CUDA(cudaEventRecord(event, stream));
  TRY_CUDA(cudaStreamWaitEvent(group->stream, event, 0));
  const char* failure = queue(group, collective, from, to, count);
  if (failure != NULL) return failure;
  TRY_CUDA(cudaEventRecord(event, group->stream));
  return NULL;
}

static const char* finish(void* done, void* stream) {
  TRY_CUDA(cudaStreamWaitEvent(stream, done, 0));
  return NULL;
}

static void forget(void* done) { cudaEventDestroy(done); }

__attribute__((visibility("default")))
const struct cntk_nccl_calls cntk_calls_1 = {identify_gpu, make_id, join, leave, start, finish, forget};
