/* A plug-in that uses all of the interface, and misuses it on request. */
#include <cntk/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION CNTK_PLUGIN_VERSION
#endif

typedef const cntk_plugin_tensor* Tensors;

static double get(const cntk_plugin_tensor* tensor, int64_t i) {
  return tensor->type == CNTK_TYPE_FLOAT64 ? ((double*)tensor->values)[i] : ((float*)tensor->values)[i];
}

static void put(const cntk_plugin_tensor* tensor, int64_t i, double value) {
  if (tensor->type == CNTK_TYPE_FLOAT64) {
    ((double*)tensor->values)[i] = value;
  } else {
    ((float*)tensor->values)[i] = (float)value;
  }
}

static void add_to(const cntk_plugin_tensor* tensor, int64_t i, double value) {
  if (tensor->values != NULL) put(tensor, i, get(tensor, i) + value);
}

/* Scale (weights, x) multiplies each row by the weights. */
static const char* scale(const void* instance, Tensors in, Tensors out) {
  for (int64_t i = 0; i < in[1].rows * in[1].width; ++i) put(out, i, get(in, i % in->width) * get(in + 1, i));
  return NULL;
}

static const char* scale_gradient(const void* instance, Tensors in, Tensors out, Tensors given, Tensors found) {
  for (int64_t i = 0; i < in[1].rows * in[1].width; ++i) {
    add_to(found, i % in->width, get(given, i) * get(in + 1, i));
    add_to(found + 1, i, get(given, i) * get(in, i % in->width));
  }
  return NULL;
}

/* Sums (x) gives the running sums of each sequence, and its total. */
static const char* sums_shape(const void* instance, const cntk_plugin_operand* in, cntk_plugin_result* out) {
  out[1].per_sequence = 1;
  return in->layout == CNTK_LAYOUT_SEQUENCE ? NULL : "it needs a sequence";
}

static const char* sums(const void* instance, Tensors in, Tensors out) {
  for (size_t s = 0; s < in->sequence_count; ++s) {
    for (int64_t column = 0; column < in->width; ++column) {
      double sum = 0;
      for (int64_t row = in->sequence_starts[s]; row < in->sequence_starts[s + 1]; ++row)
        put(out, row * in->width + column, sum += get(in, row * in->width + column));
      put(out + 1, (int64_t)s * in->width + column, sum);
    }
  }
  return NULL;
}

/* Twice (x) adds a first axis of size 2. */
static const char* twice_shape(const void* instance, const cntk_plugin_operand* in, cntk_plugin_result* out) {
  out->rank = in->rank + 1;
  out->sample[0] = 2;
  memcpy(out->sample + 1, in->sample, in->rank * sizeof *in->sample);
  return NULL;
}

static const char* twice(const void* instance, Tensors in, Tensors out) {
  for (int64_t i = 0; i < out->rows * out->width; ++i) put(out, i, get(in, i / out->width * in->width + i % in->width));
  return NULL;
}

static const char* copy(const void* instance, Tensors in, Tensors out) {
  for (int64_t i = 0; i < in->rows * in->width; ++i) put(out, i, get(in, i));
  return NULL;
}

static const char* failing(const void* instance, Tensors in, Tensors out) { return "the disk is on fire"; }

/* Counting has 5 chunks of 4 sequences. Sequence n has 1 + n % 3 frames (n, t) in `x`, and the class n % 3 in `y`. */
static const cntk_plugin_stream kStreams[] = {{"x", 2, CNTK_TYPE_FLOAT64, 0}, {"y", 3, CNTK_TYPE_FLOAT32, 1}};

static const char* open_counting(const cntk_plugin_setting* settings, cntk_plugin_data* data) {
  const char* fault = settings[1].text == NULL ? "" : settings[1].text;
  if (strcmp(fault, "open") == 0) return "it will not open";
  *data =
      (cntk_plugin_data){strcpy(malloc(strlen(fault) + 1), fault), kStreams, 2, strcmp(fault, "empty") == 0 ? 0 : 5};
  return NULL;
}

static const char* read_counting(void* fault, size_t index, cntk_plugin_add add, void* chunk) {
  if (index == 3 && strcmp(fault, "read") == 0) return "the tape has torn";
  for (int n = 4 * (int)index; n < 4 * (int)index + 4; ++n) {
    const double x[] = {n, 0, n, 1, n, 2};
    const float one = 1;
    const int64_t starts[] = {0, 1};
    const int64_t column = n == 9 && strcmp(fault, "column") == 0 ? 3 : n % 3;
    const cntk_plugin_samples streams[] = {{1 + n % 3, x, NULL, NULL}, {1, &one, starts, &column}};
    char key[16];
    snprintf(key, sizeof key, "%d", n);
    add(chunk, key, streams); /* Its result is ignored, as a careless author would. */
  }
  return NULL;
}

const cntk_plugin* cntk_plugin_entry(void) {
  static const cntk_plugin_operation operations[] = {
      {"Scale", NULL, 2, 1, .takes_float64 = 1, .forward = scale, .gradient = scale_gradient},
      {"Sums", NULL, 1, 2, .sees_sequences = 1, .shape = sums_shape, .forward = sums},
      {"Twice", NULL, 1, 1, .shape = twice_shape, .forward = twice},
      {"Opaque", NULL, 1, 1, .forward = copy},
      {"Failing", NULL, 1, 1, .forward = failing}};
  static const char* const settings[] = {"file", "fault", NULL};
  static const cntk_plugin_deserializer counting = {"Counting", settings, open_counting, read_counting, free};
  static const cntk_plugin plugin = {VERSION, operations, sizeof operations / sizeof *operations, &counting, 1};
  return &plugin;
}
