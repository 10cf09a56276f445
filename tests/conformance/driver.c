// Runs a library where kerf itself cannot, as under an emulator. Both files hold doubles, with a
// string as its size and its bytes. "input.bin" has the batch and the inputs, and "output.bin" gets
// each output's rank, shape and elements.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#ifndef WEIGHTS
#define WEIGHTS NULL
#endif

enum { kMostArrays = 64 };

#define WITH_ELEMENTS(tensor, array, STATEMENT) \
  switch ((tensor)->dtype) {                    \
    case KERF_FLOAT32: {                        \
      float* e = (array);                       \
      STATEMENT;                                \
    } break;                                    \
    case KERF_FLOAT64: {                        \
      double* e = (array);                      \
      STATEMENT;                                \
    } break;                                    \
    case KERF_INT32: {                          \
      int32_t* e = (array);                     \
      STATEMENT;                                \
    } break;                                    \
    case KERF_INT64: {                          \
      int64_t* e = (array);                     \
      STATEMENT;                                \
    } break;                                    \
    case KERF_INT8: {                           \
      int8_t* e = (array);                      \
      STATEMENT;                                \
    } break;                                    \
    default: {                                  \
      uint8_t* e = (array);                     \
      STATEMENT;                                \
    }                                           \
  }

static FILE *input, *output;

static void Check(kerf_status status) {
  if (status == KERF_OK) return;
  fprintf(stderr, "status %d\n", status);
  exit(3);
}

static double Read(void) {
  double number;
  if (fread(&number, sizeof number, 1, input) != 1) exit(4);
  return number;
}

static void Write(double number) { fwrite(&number, sizeof number, 1, output); }

static void WriteStrings(const kerf_string* strings, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof *strings; ++i) {
    Write(strings[i].size);
    for (size_t j = 0; j < strings[i].size; ++j) Write((unsigned char)strings[i].data[j]);
  }
}

static kerf_string* ReadStrings(size_t bytes) {
  kerf_string* strings = malloc(bytes);
  for (size_t i = 0; i < bytes / sizeof *strings; ++i) {
    char* text = malloc(strings[i].size = (size_t)Read());
    for (size_t j = 0; j < strings[i].size; ++j) text[j] = (char)(int)Read();
    strings[i].data = text;
  }
  return strings;
}

int main(void) {
  input = fopen("input.bin", "rb"), output = fopen("output.bin", "wb");
  const kerf_signature* call = model_info()->predict;
  const kerf_options options = {.threads = 2, .weights_path = WEIGHTS};
  const int64_t batch = Read(), repeats = call->batch == 0 ? batch : 1;
  void *workspace = malloc(MODEL_WORKSPACE_BYTES), *state = malloc(MODEL_STATE_BYTES);
  void *inputs[kMostArrays], *outputs[kMostArrays];
  Check(model_init(workspace, MODEL_WORKSPACE_BYTES, &options));
  Check(model_self_test(workspace, malloc(MODEL_SELF_TEST_BYTES)));
  Check(model_reset(workspace, state));
  for (int i = 0; i < call->input_count; ++i) {
    const size_t bytes = repeats * call->inputs[i].bytes;
    if (call->inputs[i].dtype == KERF_STRING) {
      inputs[i] = ReadStrings(bytes);
      continue;
    }
    WITH_ELEMENTS(&call->inputs[i], inputs[i] = malloc(bytes),
                  for (size_t j = 0; j < bytes / sizeof *e; ++j) e[j] = Read())
  }
  for (int i = 0; i < call->output_count; ++i)
    outputs[i] = malloc(repeats * call->outputs[i].bytes);
  Check(model_run(workspace, state, batch, (const void* const*)inputs, outputs));
  for (int i = 0; i < call->output_count; ++i) {
    const kerf_tensor* y = &call->outputs[i];
    const size_t bytes = repeats * y->bytes;
    Write(y->rank);
    for (int axis = 0; axis < y->rank; ++axis) Write(y->shape[axis] * (axis == 0 ? repeats : 1));
    if (y->dtype == KERF_STRING) {
      WriteStrings(outputs[i], bytes);
      continue;
    }
    WITH_ELEMENTS(y, outputs[i], for (size_t j = 0; j < bytes / sizeof *e; ++j) Write(e[j]))
  }
  model_release(workspace);
  return fclose(output);
}
