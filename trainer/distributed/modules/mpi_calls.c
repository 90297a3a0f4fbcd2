#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

static void (*add_halves)(const void* from, void* to, int count);
static MPI_Op sum_of_halves;
/// Our own copy of the world, so that no collective of the host program is matched with one of ours.
static MPI_Comm ranks;
/// The host program, as through mpi4py, has started MPI, and will end it.
static int is_guest;

static void reduce_halves(void* from, void* to, int* count, MPI_Datatype* type) {
  (void)type;
  add_halves(from, to, *count);
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes);
  if (memory == NULL) MPI_Abort(MPI_COMM_WORLD, 1);
  return memory;
}

static const char* join(void (*add)(const void*, void*, int), int* rank, int* size) {
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (has_ended) return "this process has already ended its use of MPI";
  MPI_Initialized(&is_guest);
  // A thread of ours calls MPI, and can take no turns with the calls of a host.
  const int needed = is_guest ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
  int provided = 0;
  is_guest ? MPI_Query_thread(&provided) : MPI_Init_thread(NULL, NULL, needed, &provided);
  if (provided < needed)
    return is_guest ? "this process has started MPI without MPI_THREAD_MULTIPLE"
                    : "this MPI has no support for threads";
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks);
  MPI_Comm_set_errhandler(ranks, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(ranks, rank);
  MPI_Comm_size(ranks, size);
  add_halves = add;
  MPI_Op_create(reduce_halves, 1, &sum_of_halves);
  return NULL;
}

static void leave(void) {
  MPI_Op_free(&sum_of_halves);
  MPI_Comm_free(&ranks);
  if (!is_guest) MPI_Finalize();
}

static void abort_all(int status) { MPI_Abort(MPI_COMM_WORLD, status); }

static void* start(enum cntk_collective collective, const void* from, void* to, int count) {
  MPI_Request* request = (MPI_Request*)allocate(sizeof(MPI_Request));
  switch (collective) {
    case CNTK_SUM_FLOATS:
      MPI_Iallreduce(from, to, count, MPI_FLOAT, MPI_SUM, ranks, request);
      break;
    case CNTK_SUM_DOUBLES:
      MPI_Iallreduce(from, to, count, MPI_DOUBLE, MPI_SUM, ranks, request);
      break;
    case CNTK_SUM_HALVES:
      MPI_Iallreduce(from, to, count, MPI_UINT16_T, sum_of_halves, ranks, request);
      break;
    case CNTK_ALL_TO_ALL:
      MPI_Ialltoall(from, count, MPI_BYTE, to, count, MPI_BYTE, ranks, request);
      break;
    case CNTK_ALL_GATHER:
      MPI_Iallgather(from, count, MPI_BYTE, to, count, MPI_BYTE, ranks, request);
      break;
    case CNTK_BROADCAST:
      MPI_Ibcast(to, count, MPI_BYTE, 0, ranks, request);
      break;
  }
  return (void*)request;
}

static int is_done(void* request) {
  int done = 0;
  MPI_Test((MPI_Request*)request, &done, MPI_STATUS_IGNORE);
  if (done) free(request);
  return done;
}

static void poll(void) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, ranks, &found, MPI_STATUS_IGNORE);
}

static void* open_window(size_t bytes) {
  MPI_Win* window = (MPI_Win*)allocate(sizeof(MPI_Win));
  void* memory = NULL;
  MPI_Win_allocate((MPI_Aint)bytes, 1, MPI_INFO_NULL, ranks, (void*)&memory, window);
  // Others are sure to see a store only if it was made under the lock.
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, *window);
  if (bytes > 0) memset(memory, 0, bytes);
  MPI_Win_unlock(rank, *window);
  MPI_Barrier(ranks);
  return (void*)window;
}

static void close_window(void* window) {
  MPI_Win_free((MPI_Win*)window);
  free(window);
}

static void fetch_and_add(void* window, int rank, int is_double, const void* terms, void* before, int count) {
  MPI_Win handle = *(MPI_Win*)window;
  MPI_Datatype type = is_double ? MPI_DOUBLE : MPI_FLOAT;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, handle);
  MPI_Get_accumulate(terms, count, type, before, count, type, rank, 0, count, type, MPI_SUM, handle);
  MPI_Win_unlock(rank, handle);
}

__attribute__((visibility("default"))) const struct cntk_mpi_calls cntk_calls_1 = {
    join, leave, abort_all, start, is_done, poll, open_window, close_window, fetch_and_add};
