// A host that traps floating-point exceptions, rounds upwards and forks. The model ends in a
// softmax over 10 classes for each of 7 steps, and is compiled to train on batches of one.
#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

#define EXPECT(claim) \
  if (!(claim)) exit(printf("line %d: %s\n", __LINE__, #claim))

enum { kTraps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW };

static char workspace[MODEL_WORKSPACE_BYTES];
static _Alignas(64) char state[MODEL_STATE_BYTES];
static float x[7 * 512], plain[70], y[70];

static void* Sleep(void* unused) {
  pause();
  return unused;
}

int main(void) {
  const kerf_options options = {.threads = 2};
  for (int i = 0; i < 7 * 512; ++i) x[i] = (float)(i % 97) / 97;
  EXPECT(model_init(workspace, sizeof workspace, NULL) == KERF_OK);
  EXPECT(model_reset(workspace, state) == KERF_OK);
  EXPECT(model_predict(workspace, state, 1, x, plain) == KERF_OK);

  // The library's threads inherit this mode.
  feenableexcept(kTraps);
  fesetround(FE_UPWARD);
  EXPECT(model_init(workspace, sizeof workspace, &options) == KERF_OK);
  for (int call = 0; call < 20; ++call) {
    EXPECT(model_predict(workspace, state, 1, x, y) == KERF_OK && memcmp(y, plain, sizeof y) == 0);
  }
  float loss = 0;
  x[0] = 1e30F;
  EXPECT(model_train(workspace, state, x, plain, &loss) == KERF_OK);
  volatile float one = 1, tiny = 1e-38F;
  EXPECT(one + tiny > 1 && tiny / 4 > 0 && fegetexcept() == kTraps);

  // The child's new thread takes the place of the worker that did not come through the fork.
  const pid_t child = fork();
  if (child == 0) {
    pthread_t thread;
    alarm(20);
    pthread_create(&thread, NULL, Sleep, NULL);
    model_release(workspace);
    _exit(0);
  }
  int status = 1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  model_release(workspace);
  return 0;
}
