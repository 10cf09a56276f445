// Takes four steps on sequences of several lengths, and prints their losses in millionths, and then
// that of a prediction.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define EXPECT(call, status) \
  if ((call) != (status)) return __LINE__

int main(void) {
  static char workspace[MODEL_WORKSPACE_BYTES];
  void* state = calloc(1, MODEL_STATE_BYTES);
  const int lengths[] = {9, 3, 6, 9};
  float x[4 * 9 * 2], y[] = {0, 1, 2, 3}, loss, predicted[4];
  for (int i = 0; i < 4 * 9 * 2; ++i) x[i] = (float)(i % 7) / 4;
  EXPECT(model_init(workspace, sizeof workspace, NULL), KERF_OK);
  EXPECT(model_set_learning_rate(workspace, state, 1), KERF_BAD_STATE);
  EXPECT(model_reset(workspace, state), KERF_OK);
  EXPECT(model_set_learning_rate(workspace, state, NAN), KERF_BAD_ARGUMENT);
  EXPECT(model_train(workspace, state, 10, x, y, &loss), KERF_BAD_SIZE);
  EXPECT(model_train(workspace, state, (1LL << 32) + 3, x, y, &loss), KERF_BAD_SIZE);
  for (int step = 0; step < 4; ++step) {
    if (step == 2) EXPECT(model_set_learning_rate(workspace, state, 0.1F), KERF_OK);
    EXPECT(model_train(workspace, state, lengths[step], x, y, &loss), KERF_OK);
    printf("%d\n", (int)(loss * 1e6));
  }
  EXPECT(model_predict(workspace, state, 4, 9, x, predicted), KERF_OK);
  loss = 0;
  for (int i = 0; i < 4; ++i) loss += (predicted[i] - y[i]) * (predicted[i] - y[i]) / 4;
  printf("%d\n", (int)(loss * 1e6));
  return 0;
}
