/* libcntktrain: builds networks, feeds them from a reader or from memory, trains them and saves them.
 *
 * The conventions are those of eval.h, whose types this shares; but cntk_train_last_error() says why a call has failed.
 * Every handle that a function gives is the caller's to free, in any order. Null is ignored. A network, and the
 * trainers of its parameters, serve one thread at a time. docs/training-library.md lists the operations and their
 * settings. */
#ifndef CNTK_TRAIN_H
#define CNTK_TRAIN_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */
#include "cntk/eval.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct cntk_variable cntk_variable;
typedef struct cntk_minibatch cntk_minibatch;
typedef struct cntk_reader cntk_reader;
typedef struct cntk_trainer cntk_trainer;

/* A text, or else some numbers. A name that the call does not know is an error. This structure never grows. */
typedef struct cntk_setting {
  const char* name;
  const char* text;
  const double* numbers; /* a flag is 0 or 1 */
  size_t count;
} cntk_setting;

/* ---- For the whole process ---- */

/* Valid until this thread's next failure. */
CNTK_EVAL_API const char* cntk_train_last_error(void);
/* 0, the default, is every core. */
CNTK_EVAL_API cntk_status cntk_train_set_threads(int threads);
/* Initial values and dropout depend only on this seed, which begins as 0, and on what has been made since. */
CNTK_EVAL_API void cntk_train_set_seed(uint64_t seed);
/* Its operations and deserialisers serve all later calls. */
CNTK_EVAL_API cntk_status cntk_train_add_plugin(const char* path);

/* ---- Variables: an input, a parameter, or a value with all that it is computed from ---- */

typedef enum cntk_leaves { CNTK_LEAVES_INPUTS = 0, CNTK_LEAVES_PARAMETERS = 1 } cntk_leaves;

typedef enum cntk_format { CNTK_FORMAT_NATIVE = 0, CNTK_FORMAT_ONNX = 1 } cntk_format;

/* Makes any variable: "input", "parameter", an operation such as "relu", or a layer such as "dense". */
CNTK_EVAL_API cntk_status cntk_variable_create(const char* operation, const cntk_variable* const* operands,
                                               size_t operand_count, const cntk_setting* settings, size_t setting_count,
                                               cntk_variable** variable);
/* Closes a recurrence: whatever `value` is computed from reads `value` in place of the "placeholder". */
CNTK_EVAL_API cntk_status cntk_variable_close_loop(const cntk_variable* placeholder, const cntk_variable* value);
/* A node of a model file of any format, by name or uid. Null stands for the model's one output. */
CNTK_EVAL_API cntk_status cntk_variable_load(const char* path, const char* node, cntk_variable** variable);
/* Writes a model with these outputs, whole or not at all. */
CNTK_EVAL_API cntk_status cntk_variable_save(const cntk_variable* const* outputs, size_t count, const char* path,
                                             cntk_format format);
CNTK_EVAL_API void cntk_variable_free(cntk_variable* variable);

/* It belongs to the handle. */
CNTK_EVAL_API const cntk_port* cntk_variable_port(const cntk_variable* variable);
/* Among all that `from` is computed from, by name or uid. Fails if there is none, or several. */
CNTK_EVAL_API cntk_status cntk_variable_find(const cntk_variable* from, const char* name, cntk_variable** found);
/* Sets *count to how many there are behind `from`. If that is no more than `room`, fills `found` with handles. */
CNTK_EVAL_API cntk_status cntk_variable_leaves(const cntk_variable* from, cntk_leaves kind, cntk_variable** found,
                                               size_t room, size_t* count);

/* Computes it as in scoring, with the parameters as they are now. `minibatch` may be null if it needs no input, and
 * `device` for the CPU. Fills `value`, whose struct_size must be set, with memory that belongs to the handle until it
 * is evaluated again. */
CNTK_EVAL_API cntk_status cntk_variable_evaluate(cntk_variable* variable, const cntk_minibatch* minibatch,
                                                 const char* device, cntk_tensor* value);
/* Copies a dense value of the same shape into a parameter or a constant. */
CNTK_EVAL_API cntk_status cntk_variable_assign(const cntk_variable* variable, const cntk_tensor* value);

/* ---- Minibatches: data by name. Each input takes the data that has its name or its uid. ---- */

CNTK_EVAL_API cntk_status cntk_minibatch_create(cntk_minibatch** minibatch);
/* Copies data in host memory. Its first axis counts the samples of all its sequences. */
CNTK_EVAL_API cntk_status cntk_minibatch_set(cntk_minibatch* minibatch, const char* name, const cntk_tensor* data);
CNTK_EVAL_API void cntk_minibatch_free(cntk_minibatch* minibatch);

typedef struct cntk_reader_options {
  size_t struct_size;
  /* The keys of a config's `reader` section. Dots lead into sections, and numbers into lists: "input.x.dim",
   * "deserializers.0.type". Texts are taken as they are. */
  const cntk_setting* settings;
  size_t setting_count;
  int64_t sweeps;        /* how often to go through the data; 0 for no end */
  cntk_log_callback log; /* hears of unused keys and of data left out; without it, standard error does */
  void* log_context;
} cntk_reader_options;

CNTK_EVAL_API cntk_status cntk_reader_open(const cntk_reader_options* options, cntk_reader** reader);
/* Gives the next whole sequences, up to so many samples, under the names of their streams; null at the end. */
CNTK_EVAL_API cntk_status cntk_reader_next(cntk_reader* reader, int64_t samples, cntk_minibatch** minibatch);
CNTK_EVAL_API void cntk_reader_free(cntk_reader* reader);

/* ---- Trainers ---- */

typedef struct cntk_trainer_options {
  size_t struct_size;
  const cntk_variable* loss;              /* one number for each sample; their mean is minimised */
  const cntk_variable* metric;            /* may be null */
  const cntk_variable* const* parameters; /* those that learn; none means all that the loss depends on */
  size_t parameter_count;
  const char* learner; /* such as "sgd" or "adam" */
  const cntk_setting* settings;
  size_t setting_count;
  const char* device; /* as in cntk_model_options */
} cntk_trainer_options;

/* Means over some samples; NaN if there were none, or there is no metric. */
typedef struct cntk_progress {
  size_t struct_size;
  int64_t samples;
  double loss;
  double metric;
} cntk_progress;

CNTK_EVAL_API cntk_status cntk_trainer_create(const cntk_trainer_options* options, cntk_trainer** trainer);
CNTK_EVAL_API void cntk_trainer_free(cntk_trainer* trainer);

/* Takes one step. If the loss is not finite, it fails and changes nothing. */
CNTK_EVAL_API cntk_status cntk_trainer_train(cntk_trainer* trainer, const cntk_minibatch* minibatch);
/* Of the steps since it was last asked for. The struct_size must be set. */
CNTK_EVAL_API cntk_status cntk_trainer_progress(cntk_trainer* trainer, cntk_progress* progress);
/* The same for one minibatch, as in scoring. Nothing is learned. */
CNTK_EVAL_API cntk_status cntk_trainer_test(cntk_trainer* trainer, const cntk_minibatch* minibatch,
                                            cntk_progress* progress);
CNTK_EVAL_API cntk_status cntk_trainer_set_rate(cntk_trainer* trainer, double rate);

/* The files `path` and `path`.ckp hold the parameters, the learner's state and the position of `reader`, which may be
 * null. A trainer of a network that was built in the same way goes on from them as this one would. */
CNTK_EVAL_API cntk_status cntk_trainer_save_checkpoint(cntk_trainer* trainer, const char* path, cntk_reader* reader);
CNTK_EVAL_API cntk_status cntk_trainer_restore_checkpoint(cntk_trainer* trainer, const char* path, cntk_reader* reader);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
