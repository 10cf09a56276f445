// Predicts once on "input.bin" into "output.bin", and prints the instructions and the bytes of
// stack that it took. Under `qemu -icount`, the system's timer counts instructions.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { kTimerBits = 0xffffff, kTimerRuns = 5, kLoopTrips = 1000000, kPaintedWords = 16384 };

static volatile struct {
  uint32_t control, reload, count;
}* const timer = (void*)0xe000e010;
static char workspace[MODEL_WORKSPACE_BYTES];

static uint32_t TicksSince(uint32_t start) { return (start - timer->count) & kTimerBits; }

int main(void) {
  const kerf_signature* call = model_info()->predict;
  void *x = malloc(call->inputs->bytes), *y = malloc(call->outputs->bytes);
  if (fread(x, call->inputs->bytes, 1, fopen("input.bin", "rb")) != 1) return 1;
  if (model_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;

  timer->reload = kTimerBits, timer->control = kTimerRuns;
  uint32_t trips = kLoopTrips, start = timer->count;
  __asm volatile("1: subs %0, #1; bne 1b" : "+r"(trips) : : "cc");
  const double instructions_per_tick = 2.0 * kLoopTrips / TicksSince(start);

  volatile uint32_t* top;
  __asm volatile("mov %0, sp" : "=r"(top));
  for (int i = 1; i <= kPaintedWords; ++i) top[-i] = 0xdeadbeef;
  start = timer->count;
  const kerf_status status = model_predict(workspace, 1, x, y);
  const uint32_t ticks = TicksSince(start);
  int used = kPaintedWords;
  while (top[-used] == 0xdeadbeef) --used;

  printf("%lu %d\n", (unsigned long)(ticks * instructions_per_tick), 4 * used);
  fwrite(y, call->outputs->bytes, 1, fopen("output.bin", "wb"));
  return status;
}
