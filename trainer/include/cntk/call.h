/* CNTK's V2 library as one call, over which CNTKLibrary.h and the .NET package are written. It is part of libcntktrain,
 * and is meant for bindings to other languages. schema/library.idl lists the free functions; the members of classes are
 * called "Class.Member", and take their object as "self". A name keeps its meaning in later releases. */
#ifndef CNTK_CALL_H
#define CNTK_CALL_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */
#include "cntk/train.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The types of CNTK's DictionaryValue, and two more. */
typedef enum cntk_datum_kind {
  CNTK_DATUM_NONE = 0,
  CNTK_DATUM_BOOL = 1,   /* integer */
  CNTK_DATUM_INT = 2,    /* integer */
  CNTK_DATUM_SIZE = 3,   /* integer */
  CNTK_DATUM_FLOAT = 4,  /* real */
  CNTK_DATUM_DOUBLE = 5, /* real */
  CNTK_DATUM_TEXT = 6,   /* pointer: UTF-8 */
  CNTK_DATUM_SHAPE = 7,  /* items: column-major sizes. -1 is inferred, -3 is free, and a lone -2 is an unknown shape. */
  CNTK_DATUM_AXIS = 8,   /* integer: a static axis or a cntk_axis. pointer: its name. */
  CNTK_DATUM_VECTOR = 9, /* items */
  CNTK_DATUM_DICTIONARY = 10, /* items, each with a key */
  /* pointer: a cntk_tensor. integer: how many dynamic axes its rows stand for. items, if any: for each sequence, the
   * one of the last call that it continues, or -1. */
  CNTK_DATUM_TENSOR = 11,
  CNTK_DATUM_OBJECT =
      12, /* pointer: a cntk_object. integer, in a result: the same for the same variable or function. */
  CNTK_DATUM_CALLBACK = 13 /* pointer: a cntk_callback */
} cntk_datum_kind;

typedef enum cntk_axis {
  CNTK_AXIS_ALL_STATIC = 1000,
  CNTK_AXIS_ALL = 1001,
  CNTK_AXIS_SEQUENCE = 1002,
  CNTK_AXIS_BATCH = 1003,
  CNTK_AXIS_END = 1004
} cntk_axis;

/* An argument or a result. This structure never grows. */
typedef struct cntk_datum {
  cntk_datum_kind kind;
  const char* key;
  int64_t integer;
  double real;
  const void* pointer;
  const struct cntk_datum* items;
  size_t count;
} cntk_datum;

/* The library's own copy of a datum. It keeps alive the variables, functions and the like that are in it. */
typedef struct cntk_object cntk_object;

/* The caller's code, such as a user-defined function. Any thread may call it. */
typedef struct cntk_callback {
  void* context;
  /* Gives the library a new object: the result, or if it fails, a text that says why. */
  cntk_status (*call)(void* context, const char* method, const cntk_datum* arguments, cntk_object** result);
  /* Called once for each time that the library has read the callback from a datum, when it is done with it. */
  void (*release)(void* context);
  /* Called once for each of those times, at once. */
  void (*retain)(void* context);
} cntk_callback;

/* `arguments` is a dictionary. Any thread may call; graphs are built by one at a time, and computed side by side. */
CNTK_EVAL_API cntk_status cntk_call(const char* name, const cntk_datum* arguments, cntk_object** result);

/* An object that is found in a result lasts only as long as that does; this makes one that is the caller's. */
CNTK_EVAL_API cntk_status cntk_object_create(const cntk_datum* datum, cntk_object** object);
/* It belongs to the object. */
CNTK_EVAL_API const cntk_datum* cntk_object_datum(const cntk_object* object);
CNTK_EVAL_API void cntk_object_free(cntk_object* object);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
