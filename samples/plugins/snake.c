/* A plug-in with one operation, the activation x + sin²(f x) / f, where f is the setting `frequency`. */
#include <cntk/plugin.h>
#include <math.h>
#include <stdlib.h>

static const char* create(const cntk_plugin_setting* settings, void** instance) {
  const double given = settings[0].text == NULL ? 1 : settings[0].number;
  if (!(given > 0)) return "frequency must be a number above 0";
  float* frequency = malloc(sizeof *frequency);
  if (frequency == NULL) return "out of memory";
  *frequency = (float)given;
  *instance = frequency;
  return NULL;
}

/* This spells out the default, and so could be left out. */
static const char* shape(const void* instance, const cntk_plugin_operand* operands, cntk_plugin_result* results) {
  (void)instance;
  results[0].rank = operands[0].rank;
  for (size_t axis = 0; axis < operands[0].rank; ++axis) results[0].sample[axis] = operands[0].sample[axis];
  return NULL;
}

static const char* forward(const void* instance, const cntk_plugin_tensor* operands,
                           const cntk_plugin_tensor* results) {
  const float frequency = *(const float*)instance;
  const float* x = operands[0].values;
  float* y = results[0].values;
  for (int64_t i = 0; i < operands[0].rows * operands[0].width; ++i) {
    const float wave = sinf(frequency * x[i]);
    y[i] = x[i] + wave * wave / frequency;
  }
  return NULL;
}

static const char* gradient(const void* instance, const cntk_plugin_tensor* operands, const cntk_plugin_tensor* results,
                            const cntk_plugin_tensor* result_gradients, const cntk_plugin_tensor* operand_gradients) {
  (void)results;
  const float frequency = *(const float*)instance;
  const float* x = operands[0].values;
  const float* dy = result_gradients[0].values;
  float* dx = operand_gradients[0].values;
  for (int64_t i = 0; i < operands[0].rows * operands[0].width; ++i) dx[i] = dy[i] * (1 + sinf(2 * frequency * x[i]));
  return NULL;
}

const cntk_plugin* cntk_plugin_entry(void) {
  static const char* const settings[] = {"frequency", NULL};
  static const cntk_plugin_operation snake = {.name = "Snake",
                                              .settings = settings,
                                              .operand_count = 1,
                                              .result_count = 1,
                                              .create = create,
                                              .destroy = free,
                                              .shape = shape,
                                              .forward = forward,
                                              .gradient = gradient};
  static const cntk_plugin plugin = {.version = CNTK_PLUGIN_VERSION, .operations = &snake, .operation_count = 1};
  return &plugin;
}
