/* What all the libraries that Kerf makes have in common. */
#ifndef KERF_LIBRARY_API_1
#define KERF_LIBRARY_API_1

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN: linters that read this as C++ would object to C. */
typedef enum kerf_status {
  KERF_OK = 0,
  KERF_BAD_ARGUMENT = 1,    /* A null pointer, or a negative number of threads or learning rate. */
  KERF_UNSUPPORTED_CPU = 2, /* This processor lacks instructions that the code needs. */
  KERF_BAD_WORKSPACE = 3,   /* Too small, not initialised, or moved since. */
  KERF_BAD_BATCH = 4,       /* Negative, or not the size that the library fixes. */
  KERF_BAD_STATE = 5,       /* Never reset, or another library's. */
  KERF_BAD_WEIGHTS = 6,     /* The weights file is missing, damaged, or of another architecture. */
  KERF_WRONG_ANSWER = 7,    /* The self-test failed. */
  /* An id, index or label is out of range, or an integer was divided by zero. The state is as it
     was, and the outputs mean nothing. */
  KERF_BAD_VALUE = 8,
  /* A size is beyond its bound, or does not fit the model. If the call computed it, the state is as
     it was, and the outputs mean nothing. */
  KERF_BAD_SIZE = 9
} kerf_status;

/* A bool is a byte that holds 0 or 1. A float16 or a bfloat16 is its bits, in a uint16_t. */
enum {
  KERF_FLOAT32 = 0,
  KERF_FLOAT64 = 1,
  KERF_INT32 = 2,
  KERF_INT64 = 3,
  KERF_UINT8 = 4,
  KERF_BOOL = 5,
  KERF_INT8 = 6,
  KERF_INT16 = 7,
  KERF_UINT32 = 8,
  KERF_UINT64 = 9,
  KERF_FLOAT16 = 10,
  KERF_BFLOAT16 = 11,
  KERF_UINT16 = 12,
  KERF_STRING = 13
};

/* A dense, row-major array. A free batch is described as one sample, and any other free size as
   its bound. */
typedef struct kerf_tensor {
  const char* name; /* UTF-8 */
  int64_t dtype;
  int64_t rank;
  const int64_t* shape;
  int64_t bytes;
} kerf_tensor;

typedef struct kerf_signature {
  int64_t batch; /* The size that the library fixes, or 0 if it is free. */
  int64_t input_count;
  const kerf_tensor* inputs;
  int64_t output_count;
  const kerf_tensor* outputs;
} kerf_signature;

typedef struct kerf_info {
  const char* name;
  int64_t workspace_bytes, state_bytes, self_test_bytes;
  int64_t threads; /* The most that it can keep busy. */
  const kerf_signature* predict;
  const kerf_signature* train; /* Null if it does not train. */
} kerf_info;

typedef void (*kerf_task)(void* const* arguments, int64_t index);

/* Zero, or null, is each member's default. */
typedef struct kerf_options {
  /* So many threads work on each call: the caller's, and others that the workspace keeps. */
  int threads;
  /* In their place: calls task(arguments, i) for each i below count, and returns when all have.
     Tasks never wait for one another, so any order on any number of threads will do. */
  void (*parallel_for)(void* user, kerf_task task, void* const* arguments, int64_t count);
  void* user;
  /* For a library whose weights are apart: the file to map, in UTF-8, or else its contents, which
     must be aligned to 64 bytes and outlive the workspace. */
  const char* weights_path;
  const void* weights;
  size_t weights_bytes;
} kerf_options;
/* NOLINTEND */

#endif

/* It has a guard of its own, since an older library's header may have come first. */
#ifndef KERF_STRING_1
#define KERF_STRING_1
/* UTF-8, with no zero after it. An output points into an input, or into the library's weights. */
typedef struct kerf_string { /* NOLINT */
  const char* data;
  uint64_t size;
} kerf_string;
#endif
