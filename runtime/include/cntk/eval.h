/* libcntkeval: loads CNTK and ONNX models, and runs them on a CPU or a GPU.
 *
 * A model is immutable, and may be used from any number of threads. A session serves one thread at a time.
 * A function that can fail returns a status, and cntk_last_error() then says why.
 * Structures that the caller fills begin with their own size, so that later releases can extend them. Zero the rest
 * for the defaults. Text is UTF-8. Shapes are row-major. */
#ifndef CNTK_EVAL_H
#define CNTK_EVAL_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */
#include <stddef.h>
#include <stdint.h>

#define CNTK_EVAL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum cntk_status {
  CNTK_STATUS_OK = 0,
  CNTK_STATUS_INVALID = 1,     /* the file, the data or the call is wrong */
  CNTK_STATUS_UNSUPPORTED = 2, /* it is valid, but this release can't run it */
  CNTK_STATUS_DEVICE = 3,      /* a device, or its software, is missing or has failed */
  CNTK_STATUS_OUT_OF_MEMORY = 4,
  CNTK_STATUS_INTERNAL = 5
} cntk_status;

typedef enum cntk_type {
  CNTK_TYPE_DEFAULT = 0, /* as a precision, the model's own; as the type of data, the input's own */
  CNTK_TYPE_FLOAT32 = 1,
  CNTK_TYPE_FLOAT64 = 2,
  CNTK_TYPE_FLOAT16 = 3,
  CNTK_TYPE_BFLOAT16 = 4,
  CNTK_TYPE_INT64 = 5,
  CNTK_TYPE_INT32 = 6,
  CNTK_TYPE_INT8 = 7,
  CNTK_TYPE_UINT8 = 8,
  CNTK_TYPE_BOOL = 9,
  CNTK_TYPE_INT16 = 10,
  CNTK_TYPE_UINT16 = 11,
  CNTK_TYPE_UINT32 = 12,
  CNTK_TYPE_UINT64 = 13
} cntk_type;

/* What the first axis of a tensor counts. */
typedef enum cntk_layout {
  CNTK_LAYOUT_TENSOR = 0,  /* nothing in particular */
  CNTK_LAYOUT_BATCH = 1,   /* samples: one row for each sequence of the call */
  CNTK_LAYOUT_SEQUENCE = 2 /* frames: the rows of all sequences, end to end */
} cntk_layout;

/* Which sequences can share a call, and still get the results that each would get alone. */
typedef enum cntk_batching {
  CNTK_BATCHING_ANY = 0,
  CNTK_BATCHING_EQUAL_LENGTHS = 1, /* the model pads sequences to the longest */
  CNTK_BATCHING_SINGLE = 2         /* the model mixes them, as a total loss does */
} cntk_batching;

typedef struct cntk_model cntk_model;
typedef struct cntk_session cntk_session;
typedef struct cntk_state cntk_state;

/* Valid until this thread's next failure. */
CNTK_EVAL_API const char* cntk_last_error(void);
/* Such as "0.1.0 (1a2b3c4)". */
CNTK_EVAL_API const char* cntk_version(void);
/* The libraries in use and the devices found, a line each, for people to read. Valid until this thread asks again. */
CNTK_EVAL_API const char* cntk_describe_system(void);

/* ---- Models ---- */

typedef struct cntk_model_options {
  size_t struct_size;
  const char* device;         /* "cpu" (the default), "gpu" or "gpu:N" */
  const char* const* outputs; /* names or uids of any nodes; none means the model's own outputs */
  size_t output_count;
  cntk_type precision; /* DEFAULT, FLOAT32, FLOAT16 or BFLOAT16 */
  int streaming;       /* prepare for cntk_session_continue(); fails if the model looks ahead */
} cntk_model_options;

/* An input or an output. It belongs to the model. */
typedef struct cntk_port {
  const char* name; /* the uid, if the name is missing or shared */
  const char* uid;
  const int64_t* shape; /* of the whole tensor, first axis included; -1 where it may vary */
  size_t rank;
  cntk_type type;
  cntk_layout layout;
  int sparse; /* the model declares it sparse; either form feeds any input */
  /* `type`, or FLOAT16 where the model has that, and we take and give float32 in its place. */
  cntk_type declared_type;
} cntk_port;

/* `options` may be null. The format is recognised by its bytes, which are not needed after the call; but a plan that
 * is loaded from its path stays mapped, so replace such a file by renaming another over it. */
CNTK_EVAL_API cntk_status cntk_model_load(const char* path, const cntk_model_options* options, cntk_model** model);
CNTK_EVAL_API cntk_status cntk_model_load_memory(const void* bytes, size_t size, const cntk_model_options* options,
                                                 cntk_model** model);
/* Sessions and states keep what they need, so the order of freeing does not matter. Null is ignored. */
CNTK_EVAL_API void cntk_model_free(cntk_model* model);

/* The inputs are only those that the outputs need. An index out of range gives null. */
CNTK_EVAL_API size_t cntk_model_input_count(const cntk_model* model);
CNTK_EVAL_API const cntk_port* cntk_model_input(const cntk_model* model, size_t index);
CNTK_EVAL_API size_t cntk_model_output_count(const cntk_model* model);
CNTK_EVAL_API const cntk_port* cntk_model_output(const cntk_model* model, size_t index);
/* By name or uid. */
CNTK_EVAL_API cntk_status cntk_model_find_input(const cntk_model* model, const char* name, size_t* index);

/* Such as "gpu:0 (NVIDIA H200)". */
CNTK_EVAL_API const char* cntk_model_device(const cntk_model* model);
/* The type in which products are computed. It is never lower than was asked for; a CPU has no half precision. */
CNTK_EVAL_API cntk_type cntk_model_precision(const cntk_model* model);
CNTK_EVAL_API cntk_batching cntk_model_batching(const cntk_model* model);

/* ---- Sessions ---- */

typedef struct cntk_session_options {
  size_t struct_size;
  int threads; /* 0 for every core that the process may use */
  int profile; /* time each node, at some cost in speed */
} cntk_session_options;

/* Data in host memory. */
typedef struct cntk_tensor {
  size_t struct_size;
  const void* values;
  const int64_t* shape; /* the port's; an input with rows may also be given as [rows, size of a sample] */
  size_t rank;
  cntk_type type; /* inputs are converted */

  /* Sequence i has the rows from sequence_starts[i] to sequence_starts[i + 1]. If null, each row is a sequence. */
  const int64_t* sequence_starts;
  size_t sequence_count;

  /* If not null, the data is sparse: row r has the `values` from row_starts[r] to row_starts[r + 1], and `columns`
   * holds the position of each within its flattened sample. Outputs are always dense. */
  const int64_t* row_starts;
  const int64_t* columns;
} cntk_tensor;

typedef struct cntk_node_time {
  const char* node;
  const char* operation;
  double seconds;
  int64_t calls;
} cntk_node_time;

/* `options` may be null. */
CNTK_EVAL_API cntk_status cntk_session_create(const cntk_model* model, const cntk_session_options* options,
                                              cntk_session** session);
CNTK_EVAL_API void cntk_session_free(cntk_session* session);

/* An input stays set until it is set again. Its `values`, `row_starts` and `columns` may be read in place: keep them
 * unchanged until you are done with the outputs of the last run that uses them. */
CNTK_EVAL_API cntk_status cntk_session_set_input(cntk_session* session, size_t index, const cntk_tensor* data);
/* Returns when the outputs have been computed. Every sequence starts afresh. */
CNTK_EVAL_API cntk_status cntk_session_run(cntk_session* session);
/* Fills `data`, whose struct_size must be set. Its memory belongs to the session, until the next input or run.
 * Fails, naming the node, if the output is not finite because float16 has overflowed. */
CNTK_EVAL_API cntk_status cntk_session_get_output(cntk_session* session, size_t index, cntk_tensor* data);

/* The nodes that have run, after fusion and slowest first; null past the last. Valid until the next call. */
CNTK_EVAL_API const cntk_node_time* cntk_session_node_time(cntk_session* session, size_t index);

/* ---- Streaming: what one sequence remembers between calls. For models loaded with `streaming`. ---- */

CNTK_EVAL_API cntk_status cntk_state_create(const cntk_model* model, cntk_state** state);
CNTK_EVAL_API cntk_status cntk_state_copy(const cntk_state* state, cntk_state** copy);
CNTK_EVAL_API void cntk_state_reset(cntk_state* state);
CNTK_EVAL_API void cntk_state_free(cntk_state* state);
/* The bytes belong to the state, until its next use. They suit the same model and outputs on any device. */
CNTK_EVAL_API cntk_status cntk_state_save(cntk_state* state, const void** bytes, size_t* size);
CNTK_EVAL_API cntk_status cntk_state_restore(cntk_state* state, const void* bytes, size_t size);

/* As cntk_session_run(), but sequence i goes on from states[i], which is then updated. A failure changes no state. */
CNTK_EVAL_API cntk_status cntk_session_continue(cntk_session* session, cntk_state* const* states, size_t count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
