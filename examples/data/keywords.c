// Listens to raw float32 samples on the standard input, and prints what it hears after each chunk.
#include "keywords.h"

#include <stdio.h>

static char workspace[KEYWORDS_WORKSPACE_BYTES];
static int64_t state[KEYWORDS_STATE_BYTES / sizeof(int64_t) + 1];

int main(void) {
  float chunk[250], odds[KEYWORDS_CLASS_COUNT];
  size_t length;
  kerf_status status = keywords_init(workspace, sizeof workspace, NULL);
  if (status == KERF_OK) status = keywords_reset(workspace, state);
  while (status == KERF_OK && (length = fread(chunk, sizeof(float), 250, stdin)) > 0) {
    status = keywords_predict(workspace, state, (int64_t)length, chunk, odds, NULL);
    int best = 0;
    for (int i = 1; status == KERF_OK && i < KEYWORDS_CLASS_COUNT; ++i)
      best = odds[i] > odds[best] ? i : best;
    if (status == KERF_OK) printf("%s %.9g\n", keywords_class_name(best), odds[best]);
  }
  return status;
}
