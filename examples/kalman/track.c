/* Reads lines of "SECONDS X Y", and prints the position and the velocity after each.

   ./dev build //examples/kalman && bazel-bin/examples/kalman/kalman
   gcc examples/kalman/track.c -I. -L. -lkalman */
#include <stdio.h>

#include "kalman.h"

static char workspace[KALMAN_WORKSPACE_BYTES];

struct belief {
  float state[4], covariance[16];
};

int main(void) {
  struct belief now = {.covariance = {[0] = 100, [5] = 100, [10] = 100, [15] = 100}}, next;
  float seconds, seen[2];
  if (kalman_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;
  while (scanf("%f %f %f", &seconds, &seen[0], &seen[1]) == 3) {
    if (kalman_predict(workspace, now.state, now.covariance, seen, &seconds, next.state,
                       next.covariance) != KERF_OK)
      return 1;
    now = next;
    printf("%g %g %g %g\n", now.state[0], now.state[1], now.state[2], now.state[3]);
  }
  return 0;
}
