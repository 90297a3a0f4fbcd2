/* Tags one sentence through the C interface: sample-score samples/tagger/tagger.model [cpu|gpu] */
#include <cntk/eval.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cntk_status status) {
  if (status == CNTK_STATUS_OK) return;
  fprintf(stderr, "%s\n", cntk_last_error());
  exit(1);  // NOLINT(concurrency-mt-unsafe): there is one thread
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s MODEL [DEVICE]\n", argv[0]);
    return 2;
  }
  const cntk_model_options options = {.struct_size = sizeof options, .device = argc > 2 ? argv[2] : "cpu"};
  cntk_model* model = NULL;
  cntk_session* session = NULL;
  check(cntk_model_load(argv[1], &options, &model));
  check(cntk_session_create(model, NULL, &session));

  /* "fly from oslo to lima": one sequence of five frames, each with a 1 at its word's number. */
  const int64_t words[] = {0, 2, 6, 3, 5};
  const float ones[] = {1, 1, 1, 1, 1};
  const int64_t row_starts[] = {0, 1, 2, 3, 4, 5};
  const int64_t sequence_starts[] = {0, 5};
  const int64_t shape[] = {5, cntk_model_input(model, 0)->shape[1]};
  const cntk_tensor input = {.struct_size = sizeof input,
                             .values = ones,
                             .shape = shape,
                             .rank = 2,
                             .type = CNTK_TYPE_FLOAT32,
                             .sequence_starts = sequence_starts,
                             .sequence_count = 1,
                             .row_starts = row_starts,
                             .columns = words};
  cntk_tensor output = {.struct_size = sizeof output};
  check(cntk_session_set_input(session, 0, &input));
  check(cntk_session_run(session));
  check(cntk_session_get_output(session, 0, &output));

  for (int64_t frame = 0; frame < output.shape[0]; ++frame) {
    const float* scores = (const float*)output.values + frame * output.shape[1];
    int best = 0;
    for (int tag = 1; tag < output.shape[1]; ++tag) best = scores[tag] > scores[best] ? tag : best;
    printf("word %d: tag %d\n", (int)words[frame], best);
  }
  cntk_session_free(session);
  cntk_model_free(model);
  return 0;
}
