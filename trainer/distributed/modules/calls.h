#pragma once

// What libcntktrain_mpi and libcntktrain_nccl export. One thread at a time may call them.

// NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C
#include <stddef.h>

/// For a sum, `count` is that of the elements. Otherwise it is the bytes that go from one rank to another.
enum cntk_collective {
  CNTK_SUM_FLOATS,
  CNTK_SUM_DOUBLES,
  CNTK_SUM_HALVES,
  CNTK_ALL_TO_ALL,
  CNTK_ALL_GATHER,
  CNTK_BROADCAST,  ///< of `to`, from rank 0; only with MPI
};

/// MPI ends the whole run on any error, with a message of its own.
struct cntk_mpi_calls {
  /// Returns null, or why MPI can't be used.
  const char* (*join)(void (*add_halves)(const void* from, void* to, int count), int* rank, int* size);
  void (*leave)(void);
  void (*abort)(int status);

  /// Returns a request, which is freed once is_done() has said so.
  void* (*start)(enum cntk_collective collective, const void* from, void* to, int count);
  int (*is_done)(void* request);
  /// Serves what other ranks ask of this one.
  void (*poll)(void);

  /// Memory that other ranks can reach.
  void* (*open_window)(size_t bytes);
  void (*close_window)(void* window);
  /// Adds floats or doubles to those at the start of a rank's memory, in one atomic step, and gives what was there.
  void (*fetch_and_add)(void* window, int rank, int is_double, const void* terms, void* before, int count);
};

enum { CNTK_NCCL_ID_BYTES = 128, CNTK_GPU_ID_BYTES = 16 };

/// Each returns null, or what went wrong. They work on the thread's current GPU.
struct cntk_nccl_calls {
  const char* (*identify_gpu)(void* id);
  const char* (*make_id)(void* id);
  const char* (*join)(const void* id, int rank, int size, void** group);
  void (*leave)(void* group);

  /// Runs on the group's own stream, after what `stream` holds so far. `done` is freed by forget().
  const char* (*start)(void* group, enum cntk_collective collective, const void* from, void* to, size_t count,
                       void* stream, void** done);
  /// Makes `stream` wait.
  const char* (*finish)(void* done, void* stream);
  void (*forget)(void* done);
};
// NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size)
