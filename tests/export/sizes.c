/* Uses a library whose input is [batch, ..40, 2], and which drops two steps and doubles the rest.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { BATCH = 19, MOST = MODEL_PREDICT_MAX_SIZE_STEPS_1 };

static char workspace[MODEL_WORKSPACE_BYTES], scratch[MODEL_SELF_TEST_BYTES];
static float x[BATCH * MODEL_PREDICT_IN_STEPS_ELEMENTS],
    y[BATCH * MODEL_PREDICT_OUT_LONGER_ELEMENTS];

static void predict_in_the_least_memory(int64_t steps) {
  model_predict_sizes sizes;
  assert(model_predict_measure(BATCH, steps, &sizes) == KERF_OK);
  assert(sizes.workspace_bytes <= MODEL_WORKSPACE_BYTES);
  const int64_t* shape = sizes.out_longer_shape;
  void* own = malloc((size_t)sizes.workspace_bytes);
  assert(model_init(own, (size_t)sizes.workspace_bytes, NULL) == KERF_OK);
  assert(model_predict(own, BATCH, MOST, x, y) == (steps < MOST ? KERF_BAD_WORKSPACE : KERF_OK));
  assert(model_predict(own, BATCH, steps, x, y) == KERF_OK);
  model_release(own);
  free(own);
  printf("%d %d %d", (int)shape[0], (int)shape[1], (int)shape[2]);
  for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) printf(" %.9g", y[i]);
  printf("\n");
}

int main(void) {
  for (size_t i = 0; i < sizeof x / sizeof *x; ++i) x[i] = (float)(i % 97) / 97;
  model_predict_sizes sizes;
  assert(model_init(workspace, sizeof workspace, NULL) == KERF_OK);
  assert(model_self_test(workspace, scratch) == KERF_OK);
  assert(model_predict(workspace, 1, MOST + 1, x, y) == KERF_BAD_SIZE);
  assert(model_predict(workspace, 1, -1, x, y) == KERF_BAD_SIZE);
  assert(model_predict(workspace, 1, 1, x, y) == KERF_BAD_SIZE);
  assert(model_predict_measure(1, MOST + 1, &sizes) == KERF_BAD_SIZE);
  const void* inputs[] = {x};
  void* outputs[] = {y};
  assert(model_run(workspace, NULL, 1, inputs, outputs) == KERF_BAD_SIZE);
  predict_in_the_least_memory(3);
  predict_in_the_least_memory(17);
  predict_in_the_least_memory(MOST);
  return 0;
}
