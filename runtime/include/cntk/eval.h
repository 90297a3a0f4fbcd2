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

#if defined(__GNUC__) && !defined(_WIN32)
#define CNTK_EVAL_API __attribute__((visibility("default")))
#else
#define CNTK_EVAL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum cntk_status {
  CNTK_STATUS_OK = 0,
  CNTK_STATUS_INVALID = 1,     /* the file, the data or the call is wrong */
  CNTK_STATUS_UNSUPPORTED = 2, /* it is valid, but this release can't run it */
  CNTK_STATUS_DEVICE = 3,      /* a device, or its software, is missing or has failed */
  CNTK_STATUS_OUT_OF_MEMORY = 4,
  CNTK_STATUS_INTERNAL = 5,
  CNTK_STATUS_CANCELLED = 6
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
  CNTK_TYPE_UINT64 = 13,
  CNTK_TYPE_TFLOAT32 = 14 /* only a precision: float32, whose products may round their operands to TF32 */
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

typedef enum cntk_memory {
  CNTK_MEMORY_HOST = 0,
  CNTK_MEMORY_GPU = 1 /* of the card that the model runs on */
} cntk_memory;

typedef enum cntk_streaming {
  CNTK_STREAMING_OFF = 0,
  CNTK_STREAMING_ON = 1,         /* loading fails if the model looks ahead */
  CNTK_STREAMING_IF_POSSIBLE = 2 /* only a call that goes on with a sequence fails if it does */
} cntk_streaming;

typedef enum cntk_log_level { CNTK_LOG_INFO = 0, CNTK_LOG_WARNING = 1 } cntk_log_level;

/* Called on the thread that is loading or running. It must not throw, nor use the session that calls it. */
typedef void (*cntk_log_callback)(void* context, cntk_log_level level, const char* message);

typedef struct cntk_network cntk_network;
typedef struct cntk_model cntk_model;
typedef struct cntk_session cntk_session;
typedef struct cntk_state cntk_state;

/* Valid until this thread's next failure. */
CNTK_EVAL_API const char* cntk_last_error(void);
/* Such as "0.1.0 (1a2b3c4)". */
CNTK_EVAL_API const char* cntk_version(void);
/* The libraries in use and the devices found, a line each, for people to read. Valid until this thread asks again. */
CNTK_EVAL_API const char* cntk_describe_system(void);
/* 0 also where there is no driver, or the build has no GPU support. */
CNTK_EVAL_API int cntk_gpu_count(void);

/* ---- Models ---- */

typedef struct cntk_model_options {
  size_t struct_size;
  const char* device;         /* "cpu" (the default), "gpu" or "gpu:N" */
  const char* const* outputs; /* names or uids of any nodes; none means the model's own outputs */
  size_t output_count;
  cntk_type precision;   /* DEFAULT, FLOAT32, TFLOAT32, FLOAT16 or BFLOAT16 */
  int streaming;         /* a cntk_streaming: prepare for sequences that come in pieces */
  cntk_log_callback log; /* for the model and all its sessions; without it, nothing is written anywhere */
  void* log_context;
  const char* const* plugins; /* paths of the plug-ins that the model needs; none for cntk_model_create() */
  size_t plugin_count;
  /* Use a plan's compiled part whoever made it, with its weights unchecked and in place. Such a plan is trusted as a
   * program is, and its file must not be written over while the model lasts. */
  int trust_plan;
} cntk_model_options;

/* An input or an output. It belongs to the model. The rank of an ONNX output may depend on the call, as after a
 * Squeeze; cntk_session_get_output() gives the true shape. */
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
  int any_rank; /* the model declares no rank, so `shape` says nothing */
} cntk_port;

/* `options` may be null. The format is recognised by its bytes, which are not needed after the call. */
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
/* The ONNX inputs that have a default, and need not be set; null past the last. To a session, number i of them is the
 * input cntk_model_input_count() + i. */
CNTK_EVAL_API const cntk_port* cntk_model_optional_input(const cntk_model* model, size_t index);
/* By name or uid, among both kinds. */
CNTK_EVAL_API cntk_status cntk_model_find_input(const cntk_model* model, const char* name, size_t* index);

/* Such as "gpu:0 (NVIDIA H200)". */
CNTK_EVAL_API const char* cntk_model_device(const cntk_model* model);
/* The type in which products are computed. It is never lower than was asked for; a CPU has no half precision. */
CNTK_EVAL_API cntk_type cntk_model_precision(const cntk_model* model);
CNTK_EVAL_API cntk_batching cntk_model_batching(const cntk_model* model);

/* ---- Networks: a file that has been read, for looking inside it and making models of its parts. Immutable. ---- */

#define CNTK_NO_NODE SIZE_MAX

/* One value of a network. It belongs to the network. */
typedef struct cntk_node {
  const char* name; /* may be empty or shared */
  const char* uid;
  const char* operation; /* "Input", "Parameter", "Constant", or the name that CNTK's V2 library or ONNX gives it */
  const size_t* inputs;  /* indices of nodes; a recurrence is a cycle */
  size_t input_count;
  int in_block; /* it is a detail of one of CNTK's blocks; the block's result is a node of its own */
} cntk_node;

typedef struct cntk_network_options {
  size_t struct_size;
  const char* const* plugins; /* as in cntk_model_options */
  size_t plugin_count;
} cntk_network_options;

/* `options` may be null. Neither the file nor the bytes are needed after the call, but ONNX's external data is. */
CNTK_EVAL_API cntk_status cntk_network_load(const char* path, const cntk_network_options* options,
                                            cntk_network** network);
CNTK_EVAL_API cntk_status cntk_network_load_memory(const void* bytes, size_t size, const cntk_network_options* options,
                                                   cntk_network** network);
CNTK_EVAL_API void cntk_network_free(cntk_network* network);

/* The program that made it: what an ONNX file says, or "CNTK" for a network of CNTK's. */
CNTK_EVAL_API const char* cntk_network_producer(const cntk_network* network);
/* The headings of the table's columns that fed an input in training, a line each. Empty if they are not known. */
CNTK_EVAL_API const char* cntk_network_headings(const cntk_network* network, const char* input);
/* Null past the last. */
CNTK_EVAL_API const cntk_node* cntk_network_node(const cntk_network* network, size_t node);
/* By name or uid. Fails if there is none, or several. */
CNTK_EVAL_API cntk_status cntk_network_find_node(const cntk_network* network, const char* name, size_t* node);
/* A node's type and shape, as a model would give it. The port belongs to the network. */
CNTK_EVAL_API cntk_status cntk_network_describe_node(const cntk_network* network, size_t node, const cntk_port** port);
/* The roots are all that the file ends in, criteria included. The outputs are those of a model for which none were
 * named. Both give the index of a node, or CNTK_NO_NODE past the last. */
CNTK_EVAL_API size_t cntk_network_root(const cntk_network* network, size_t index);
CNTK_EVAL_API size_t cntk_network_output(const cntk_network* network, size_t index);

/* Models of one network with the same options share their weights and kernels, and only the first takes time. */
CNTK_EVAL_API cntk_status cntk_model_create(const cntk_network* network, const cntk_model_options* options,
                                            cntk_model** model);

/* ---- Sessions ---- */

typedef struct cntk_session_options {
  size_t struct_size;
  int threads; /* 0 for every core that the process may use */
  int profile; /* time each node, at some cost in speed */
} cntk_session_options;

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

  /* Where `values` is; the other arrays are the host's. Data on a GPU must be dense, and of the input's own type. It is
   * read by each run, in place if it is aligned to 256 bytes. */
  cntk_memory memory;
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
/* An optional input then has its default again. */
CNTK_EVAL_API cntk_status cntk_session_unset_input(cntk_session* session, size_t index);
/* Returns when the outputs have been computed. Every sequence starts afresh. */
CNTK_EVAL_API cntk_status cntk_session_run(cntk_session* session);
/* Fills `data`, whose struct_size must be set. Its memory belongs to the session, until the next input or run, unless
 * cntk_session_set_output() has given it a place. Fails, naming the node, if an output in host memory is not finite
 * because float16 has overflowed. */
CNTK_EVAL_API cntk_status cntk_session_get_output(cntk_session* session, size_t index, cntk_tensor* data);

/* The nodes that have run, after fusion and slowest first; null past the last. Valid until the next call. */
CNTK_EVAL_API const cntk_node_time* cntk_session_node_time(cntk_session* session, size_t index);

/* ---- For servers ---- */

/* Later runs put the output, in its port's type, into the caller's buffer of `size` bytes, and fail if it does not fit.
 * Kernels write straight into one that is on the model's device, and on a GPU aligned to 256 bytes. It must overlap no
 * input and no other output. Null gives the output back to the session. */
CNTK_EVAL_API cntk_status cntk_session_set_output(cntk_session* session, size_t index, void* values, size_t size,
                                                  cntk_memory memory);
/* As cntk_session_run(), but in order with the work on `stream`, a cudaStream_t, and without waiting for the GPU unless
 * the host has a part in the model. Null is CUDA's default stream. On a CPU it runs at once. */
CNTK_EVAL_API cntk_status cntk_session_enqueue(cntk_session* session, void* stream);
/* Waits for what has been enqueued, and reports what went wrong in it. */
CNTK_EVAL_API cntk_status cntk_session_wait(cntk_session* session);

/* Does the slow part of a first call ahead, by running on these inputs: one for each of the model's. Null `values`
 * stand for zeros, or for one entry in each row of a sparse input. Afterwards no input is set. */
CNTK_EVAL_API cntk_status cntk_session_prepare(cntk_session* session, const cntk_tensor* const* inputs, size_t count);
/* Frees the session's working memory, and what it has prepared for each set of sizes. Afterwards no input is set. */
CNTK_EVAL_API cntk_status cntk_session_trim(cntk_session* session);

/* These two may be called from any thread. Between them, runs stop at their next node with CNTK_STATUS_CANCELLED. */
CNTK_EVAL_API void cntk_session_cancel(cntk_session* session);
CNTK_EVAL_API void cntk_session_resume(cntk_session* session);

/* ---- Streaming: what one sequence remembers between calls. For models loaded with `streaming`. ----
 *
 * With CNTK_STREAMING_ON, a decoder's KV cache is such a state. The model then has no ports for its pasts and presents,
 * its attention mask or its positions, and its tokens are sequences. */

CNTK_EVAL_API cntk_status cntk_state_create(const cntk_model* model, cntk_state** state);
CNTK_EVAL_API cntk_status cntk_state_copy(const cntk_state* state, cntk_state** copy);
CNTK_EVAL_API void cntk_state_reset(cntk_state* state);
CNTK_EVAL_API void cntk_state_free(cntk_state* state);
/* For a KV cache: how many tokens it holds, and forgetting all but the first `length`. */
CNTK_EVAL_API int64_t cntk_state_length(const cntk_state* state);
CNTK_EVAL_API cntk_status cntk_state_truncate(cntk_state* state, int64_t length);
/* The bytes belong to the state, until its next use. They suit the same model and outputs on any device. */
CNTK_EVAL_API cntk_status cntk_state_save(cntk_state* state, const void** bytes, size_t* size);
CNTK_EVAL_API cntk_status cntk_state_restore(cntk_state* state, const void* bytes, size_t size);

/* As cntk_session_run(), but sequence i goes on from states[i], which is then updated. A failure changes no state. */
CNTK_EVAL_API cntk_status cntk_session_continue(cntk_session* session, cntk_state* const* states, size_t count);
/* The same, in CNTK's way: the session holds the states, and sequence i goes on from sequence i of the last such call
 * unless resets[i] is not 0. */
CNTK_EVAL_API cntk_status cntk_session_run_with_resets(cntk_session* session, const uint8_t* resets, size_t count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
