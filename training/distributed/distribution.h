// Synchronous data parallelism: the processes that mpirun starts train one model together.
#pragma once

#include "kerf/base/api.h"

namespace kerf {

struct Replica {
  int rank = 0;
  int count = 1;
};

// From now on Fit, Evaluate, TrainOnBatch and TestOnBatch share each batch out among the ranks.
// Every rank must make the same calls with the same data, and `batch_size` stays the size of the
// whole batch. Rank 0 alone prints, and writes models, checkpoints and logs.
//
// A process that mpirun did not start is a group of one, and needs no MPI.
KERF_API Replica Distribute();

// Returns once every rank has called it, as is needed before they read what rank 0 has saved.
KERF_API void WaitForAllRanks();

}  // namespace kerf
