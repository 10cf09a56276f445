// Reads 8×8 images of digits, 64 numbers each, and prints the likeliest digit for each.
#include <stdio.h>

#include "digits.h"

static char workspace[DIGITS_WORKSPACE_BYTES];

int main(void) {
  float pixels[DIGITS_PREDICT_IN_PIXELS_ELEMENTS], odds[DIGITS_PREDICT_OUT_ODDS_ELEMENTS];
  if (digits_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;
  for (;;) {
    int best = 0;
    for (int i = 0; i < DIGITS_PREDICT_IN_PIXELS_ELEMENTS; ++i) {
      if (scanf("%f", &pixels[i]) != 1) return i != 0;
    }
    if (digits_predict(workspace, 1, pixels, odds) != KERF_OK) return 1;
    for (int digit = 1; digit < DIGITS_PREDICT_OUT_ODDS_ELEMENTS; ++digit) {
      if (odds[digit] > odds[best]) best = digit;
    }
    printf("%d\n", best);
  }
}
