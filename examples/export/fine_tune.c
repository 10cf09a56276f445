// Learns from digits as they come, each 64 pixels and a label. It prints each batch's loss, and
// leaves what it has learnt in a file for `kerf convert --state`.
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

enum { kPixels = DIGITS_TRAIN_IN_PIXELS_ELEMENTS / DIGITS_TRAIN_BATCH };

static char workspace[DIGITS_WORKSPACE_BYTES];
static float pixels[DIGITS_TRAIN_BATCH * kPixels];
static int32_t labels[DIGITS_TRAIN_BATCH];

static int ReadBatch(void) {
  for (int sample = 0; sample < DIGITS_TRAIN_BATCH; ++sample) {
    for (int i = 0; i < kPixels; ++i) {
      if (scanf("%f", &pixels[sample * kPixels + i]) != 1) return 0;
    }
    if (scanf("%d", &labels[sample]) != 1) return 0;
  }
  return 1;
}

int main(void) {
  void* state = malloc(DIGITS_STATE_BYTES);
  if (digits_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;
  if (digits_reset(workspace, state) != KERF_OK) return 1;
  for (float loss; ReadBatch(); printf("%.9g\n", loss)) {
    if (digits_train(workspace, state, pixels, labels, &loss) != KERF_OK) return 1;
  }
  FILE* file = fopen("digits.state", "wb");
  return file == NULL || fwrite(state, DIGITS_STATE_BYTES, 1, file) != 1 || fclose(file) != 0;
}
