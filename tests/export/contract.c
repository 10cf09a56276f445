// Holds a library to what its header promises. The model takes and gives 256 floats a sample, and
// keeps its weights apart, in model.weights. other.weights are another model's of the same size.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define EXPECT(claim) \
  if (!(claim)) exit(printf("line %d: %s\n", __LINE__, #claim))

enum { kBatch = 19, kSize = kBatch * 256, kCallers = 8 };

static float x[kSize], alone[kSize];
static int tasks_run;

// Whether a misaligned workspace with these options gives the answers that a plain one does.
static int Agrees(kerf_options options) {
  char* workspace = malloc(MODEL_WORKSPACE_BYTES + 1);
  float y[kSize];
  int agrees = 1;
  if (options.weights == NULL) options.weights_path = "model.weights";
  EXPECT(model_init(workspace + 1, MODEL_WORKSPACE_BYTES, &options) == KERF_OK);
  for (int call = 0; call < 50; ++call) {
    memset(y, 0, sizeof y);
    agrees &=
        model_predict(workspace + 1, kBatch, x, y) == KERF_OK && memcmp(y, alone, sizeof y) == 0;
  }
  model_release(workspace + 1);
  free(workspace);
  return agrees;
}

static void* Call(void* agrees) {
  *(int*)agrees = Agrees((kerf_options){0});
  return NULL;
}

static void Backwards(void* count_so_far, kerf_task task, void* const* arguments, int64_t count) {
  for (; count > 0; ++*(int*)count_so_far) task(arguments, --count);
}

static void CheckThreads(void) {
  pthread_t threads[kCallers];
  int agrees[kCallers];
  for (int i = 0; i < kCallers; ++i)
    EXPECT(pthread_create(&threads[i], NULL, Call, &agrees[i]) == 0);
  for (int i = 0; i < kCallers; ++i) EXPECT(pthread_join(threads[i], NULL) == 0 && agrees[i]);
  EXPECT(Agrees((kerf_options){.threads = 3}));
  EXPECT(Agrees((kerf_options){.threads = 1000}));
  EXPECT(Agrees((kerf_options){.parallel_for = Backwards, .user = &tasks_run}) && tasks_run > 0);
}

static void CheckWeightsInMemory(char* workspace, char* scratch) {
  enum { kRoom = 8 << 20 };
  kerf_options options = {0};
  void* weights = NULL;
  EXPECT(posix_memalign(&weights, 64, kRoom) == 0);
  options.weights = weights;
  options.weights_bytes = fread(weights, 1, kRoom, fopen("model.weights", "rb")) - 1;
  EXPECT(model_init(workspace, MODEL_WORKSPACE_BYTES, &options) == KERF_BAD_WEIGHTS);
  ++options.weights_bytes;
  EXPECT(Agrees(options));
  for (size_t part = 1; part <= 7; ++part) {
    char* byte = (char*)weights + options.weights_bytes * part / 7 - 1;
    *byte ^= 1;
    EXPECT(model_init(workspace, MODEL_WORKSPACE_BYTES, &options) == KERF_BAD_WEIGHTS);
    *byte ^= 1;
  }
  EXPECT(model_init(workspace, MODEL_WORKSPACE_BYTES, &options) == KERF_OK);
  memset((char*)weights + 64, 0, options.weights_bytes - 64);
  EXPECT(model_self_test(workspace, scratch) == KERF_WRONG_ANSWER);
}

int main(void) {
  static char workspace[MODEL_WORKSPACE_BYTES], moved[MODEL_WORKSPACE_BYTES],
      scratch[MODEL_SELF_TEST_BYTES];
  kerf_options options = {.weights_path = "other.weights"};
  for (int i = 0; i < kSize; ++i) x[i] = (float)(i % 97) / 97;
  EXPECT(model_predict(workspace, kBatch, x, alone) == KERF_BAD_WORKSPACE);
  EXPECT(model_init(workspace, sizeof workspace, NULL) == KERF_BAD_WEIGHTS);
  EXPECT(model_init(workspace, sizeof workspace, &options) == KERF_BAD_WEIGHTS);
  options.weights_path = "model.weights";
  EXPECT(model_init(workspace, sizeof workspace - 1, &options) == KERF_BAD_WORKSPACE);
  EXPECT(model_init(workspace, sizeof workspace, &options) == KERF_OK);
  EXPECT(model_self_test(workspace, scratch) == KERF_OK);
  EXPECT(model_predict(workspace, -1, x, alone) == KERF_BAD_BATCH);
  EXPECT(model_predict(workspace, kBatch, NULL, alone) == KERF_BAD_ARGUMENT);
  EXPECT(model_predict(memcpy(moved, workspace, sizeof moved), 1, x, alone) == KERF_BAD_WORKSPACE);
  EXPECT(model_predict(workspace, kBatch, x, alone) == KERF_OK);
  EXPECT(model_info()->predict->inputs[0].shape[1] == 256 && model_info()->train == NULL);
  model_release(workspace);
  EXPECT(model_predict(workspace, 1, x, alone) == KERF_BAD_WORKSPACE);
  CheckThreads();
  CheckWeightsInMemory(workspace, scratch);
  return fwrite(alone, sizeof alone, 1, fopen("y.bin", "wb")) != 1;
}
