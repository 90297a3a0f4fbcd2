/* Plug-ins: shared libraries that add operations and deserialisers. A plug-in links nothing of ours. It is opened only
 * if the user names it, and is never closed.
 *
 * A function that can fail returns null, or a message that stays valid until the plug-in's next call on that thread.
 * None may throw. Pointers that a function is given are valid until it returns. Shapes are row-major. */
#ifndef CNTK_PLUGIN_H
#define CNTK_PLUGIN_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */
#include "cntk/eval.h"

/* The structures of a version never change, and every later release opens plug-ins of this one. */
#define CNTK_PLUGIN_VERSION 1
#define CNTK_PLUGIN_MAX_RANK 12

#ifdef _WIN32
#define CNTK_PLUGIN_API __declspec(dllexport)
#else
#define CNTK_PLUGIN_API CNTK_EVAL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* What the user gave for a setting. */
typedef struct cntk_plugin_setting {
  const char* text; /* null if nothing */
  double number;    /* 1 for true, 0 for false, and NaN if the text is no number */
} cntk_plugin_setting;

/* ---- Operations ---- */

/* An operand, before its number of rows is known. A size that may vary is negative, and may be copied to a result. */
typedef struct cntk_plugin_operand {
  cntk_layout layout;
  size_t rank;
  int64_t sample[CNTK_PLUGIN_MAX_RANK];
} cntk_plugin_operand;

typedef struct cntk_plugin_result {
  int rows_of;      /* the operand whose rows it has, or -1 for none */
  int per_sequence; /* a row for each sequence of that operand, instead of each frame */
  size_t rank;
  int64_t sample[CNTK_PLUGIN_MAX_RANK];
} cntk_plugin_result;

/* Dense, in host memory. All the tensors of a call have one type. */
typedef struct cntk_plugin_tensor {
  void* values;
  cntk_type type; /* FLOAT32, or FLOAT64 for an operation that takes it */
  cntk_layout layout;
  int64_t rows;  /* 1 for CNTK_LAYOUT_TENSOR, such as a parameter */
  int64_t width; /* the number of values in a sample */
  const int64_t* sample;
  size_t rank;
  const int64_t* sequence_starts; /* for CNTK_LAYOUT_SEQUENCE, as in cntk_tensor */
  size_t sequence_count;
} cntk_plugin_tensor;

/* The results must depend only on the operands and the settings: calls are merged, repeated and done ahead. All
 * functions but `destroy` may be called from several threads at once. */
typedef struct cntk_plugin_operation {
  const char* name;
  const char* const* settings; /* their names, and then null; or null */
  size_t operand_count;
  size_t result_count;
  /* If 0, each row of a result depends on that row of the operands alone. Those that have rows then all get the same,
   * as a batch, and the operation may be part of a recurrence or of a model that is fed in pieces. */
  int sees_sequences;
  int takes_float64;

  /* Optional. The settings are in the order of their names. The other functions are given the instance. */
  const char* (*create)(const cntk_plugin_setting* settings, void** instance);
  void (*destroy)(void* instance);
  /* Optional. Each result begins like the first operand that has rows, or else like the first. */
  const char* (*shape)(const void* instance, const cntk_plugin_operand* operands, cntk_plugin_result* results);
  /* Writes every value of the results. */
  const char* (*forward)(const void* instance, const cntk_plugin_tensor* operands, const cntk_plugin_tensor* results);
  /* Optional, but training needs it. The operands' gradients begin as zeros; one that is not wanted has null values. */
  const char* (*gradient)(const void* instance, const cntk_plugin_tensor* operands, const cntk_plugin_tensor* results,
                          const cntk_plugin_tensor* result_gradients, const cntk_plugin_tensor* operand_gradients);
} cntk_plugin_operation;

/* ---- Deserialisers ---- */

typedef struct cntk_plugin_stream {
  const char* name;
  int64_t width;  /* the number of values in a sample */
  cntk_type type; /* FLOAT32 or FLOAT64 */
  int sparse;
} cntk_plugin_stream;

/* Data that is open. Chunks are the unit of reading and shuffling; a few megabytes is a good size. */
typedef struct cntk_plugin_data {
  void* instance;
  const cntk_plugin_stream* streams; /* valid until it is closed */
  size_t stream_count;
  size_t chunk_count;
} cntk_plugin_data;

/* One stream's part of a sequence. */
typedef struct cntk_plugin_samples {
  int64_t length;
  const void* values;
  const int64_t* row_starts; /* for a sparse stream, as in cntk_tensor */
  const int64_t* columns;
} cntk_plugin_samples;

/* Copies a sequence, which has an entry for each stream. Its key names it in results, and joins it to the sequences of
 * other deserialisers. If this fails, stop reading and return the message. */
typedef const char* (*cntk_plugin_add)(void* chunk, const char* key, const cntk_plugin_samples* streams);

typedef struct cntk_plugin_deserializer {
  const char* name;
  const char* const* settings; /* as for an operation; call the path of the data "file" */

  const char* (*open)(const cntk_plugin_setting* settings, cntk_plugin_data* data);
  /* Calls `add` for each sequence of the chunk, the same every time. Several threads may read different chunks at once.
   */
  const char* (*read)(void* instance, size_t index, cntk_plugin_add add, void* chunk);
  /* Optional. Follows each `open` that has succeeded. */
  void (*close)(void* instance);
} cntk_plugin_deserializer;

/* ---- The plug-in ---- */

typedef struct cntk_plugin {
  int version; /* CNTK_PLUGIN_VERSION */
  const cntk_plugin_operation* operations;
  size_t operation_count;
  const cntk_plugin_deserializer* deserializers;
  size_t deserializer_count;
} cntk_plugin;

/* The one function that a plug-in defines. The result, and all that it points to, must stay valid for ever. */
CNTK_PLUGIN_API const cntk_plugin* cntk_plugin_entry(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
