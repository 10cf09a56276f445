// Feeds a stateful GRU one reading a line, and prints its forecast of the next. An empty line
// starts a new stream.
#include <stdio.h>

#include "forecast.h"

static char workspace[FORECAST_WORKSPACE_BYTES];
static int64_t state[FORECAST_STATE_BYTES / sizeof(int64_t) + 1];

int main(void) {
  char line[64];
  kerf_status status = forecast_init(workspace, sizeof workspace, NULL);
  if (status == KERF_OK) status = forecast_reset(workspace, state);
  while (status == KERF_OK && fgets(line, sizeof line, stdin) != NULL) {
    float reading, next;
    if (sscanf(line, "%f", &reading) != 1) {
      status = forecast_reset(workspace, state);
    } else if ((status = forecast_predict(workspace, state, &reading, &next)) == KERF_OK) {
      printf("%.9g\n", next);
    }
  }
  return status;
}
