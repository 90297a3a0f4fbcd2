/* The C interface of CNTK 2.7, with the same names and binary layout. libcntkeval exports these functions.
 * Shapes are column-major, as in CNTK. A handle serves one thread at a time; clone it for each other thread. */
#ifndef CNTK_LIBRARY_C_H
#define CNTK_LIBRARY_C_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C, with CNTK's names */
#include <stdbool.h>
#include <stdint.h>

#include "../eval.h"

#ifdef __cplusplus
extern "C" {
#endif

#define CNTK_SUCCESS 0
#define CNTK_ERROR_INVALID_HANDLE (-1)
#define CNTK_ERROR_NULL_POINTER (-2)
#define CNTK_ERROR_INTERNAL_ERROR (-3) /* as in CNTK, every other failure */
#define CNTK_ERROR_INVALID_INPUT (-4)

#define CNTK_INVALID_MODEL_HANDLE 0
#define CNTK_STATUSCODE_DescriptionSize 4096u

typedef void* CNTK_ModelHandle;

typedef struct CNTK_StatusCode {
  int32_t value;
  char description[CNTK_STATUSCODE_DescriptionSize];
} CNTK_StatusCode;

typedef enum CNTK_DeviceKind { CNTK_DeviceKind_CPU, CNTK_DeviceKind_GPU } CNTK_DeviceKind;

typedef struct CNTK_DeviceDescriptor {
  CNTK_DeviceKind kind;
  uint32_t id;
} CNTK_DeviceDescriptor;

/* Weights never change here, so clones share them whichever is asked for. */
typedef enum CNTK_ParameterCloningMethod {
  CNTK_ModelParameterShare,
  CNTK_ModelParameterClone,
  CNTK_ModelParameterFreeze
} CNTK_ParameterCloningMethod;

typedef struct CNTK_Shape {
  uint32_t* value;
  uint32_t size;
} CNTK_Shape;

typedef struct CNTK_Variable {
  char* name;       /* the uid, where two would have the same name */
  CNTK_Shape shape; /* of a sample */
} CNTK_Variable;

typedef struct CNTK_Value {
  CNTK_Shape shape; /* of a sample, and then the dynamic axes */
  float* data;
} CNTK_Value;

/* The GPUs, and then the CPU. */
CNTK_EVAL_API CNTK_StatusCode CNTK_AllDevices(CNTK_DeviceDescriptor** devices, uint32_t* size);
/* The first of them. */
CNTK_EVAL_API CNTK_StatusCode CNTK_DefaultDevice(CNTK_DeviceDescriptor* device);

/* Any format that libcntkeval reads. A null device is the CPU. */
CNTK_EVAL_API CNTK_StatusCode CNTK_LoadModel(const char* path, const CNTK_DeviceDescriptor* device,
                                             CNTK_ModelHandle* model);
/* The clone has recurrent state of its own. */
CNTK_EVAL_API CNTK_StatusCode CNTK_CloneModel(CNTK_ModelHandle model, CNTK_ParameterCloningMethod method,
                                              bool flattened, CNTK_ModelHandle* clone);
CNTK_EVAL_API void CNTK_ReleaseModel(CNTK_ModelHandle model);

CNTK_EVAL_API CNTK_StatusCode CNTK_GetModelArgumentsInfo(CNTK_ModelHandle model, CNTK_Variable** arguments,
                                                         uint32_t* count);
CNTK_EVAL_API CNTK_StatusCode CNTK_GetModelOutputsInfo(CNTK_ModelHandle model, CNTK_Variable** outputs,
                                                       uint32_t* count);

/* Runs one sequence, which goes on from the last call for the same outputs unless its inputs' reset flags are set.
 * If *results is null, it becomes a new array of values. Otherwise results[i] points to a value of the caller's, which
 * has the size of output i. */
CNTK_EVAL_API CNTK_StatusCode CNTK_EvaluateSequence(CNTK_ModelHandle model, const CNTK_Variable* inputs,
                                                    const CNTK_Value* values, const bool* resets, uint32_t input_count,
                                                    const CNTK_Variable* outputs, uint32_t output_count,
                                                    CNTK_Value** results);

/* To free an array that the library made, clean each of its variables or values, and then release it. */
CNTK_EVAL_API void CNTK_ReleaseArray(void* array);
CNTK_EVAL_API void CNTK_CleanVariable(CNTK_Variable* variable);
CNTK_EVAL_API void CNTK_CleanValue(CNTK_Value* value);
CNTK_EVAL_API void CNTK_CleanShape(CNTK_Shape* shape);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
