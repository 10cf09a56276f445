// Keeps the number of programs small when a model predicts on batches of ever-changing sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "tensor/compiled.h"

namespace kerf::training {

// The first few shapes get programs of their own. After them a batch is run in pieces whose sizes
// are powers of two, if its samples cannot affect one another. Threads may share it.
class BatchSizes {
 public:
  using Tracer = std::function<tensor::TracedFunction(const TensorSpecs&)>;

  bool RunsInPieces(const TensorSpecs& batch, int64_t rows, const Tracer& trace);
  void Clear();

 private:
  std::mutex mutex_;
  std::vector<TensorSpecs> whole_;
  std::map<std::vector<Shape>, bool> is_separable_;  // By the shapes of one sample.
};

TensorSpecs WithRows(const TensorSpecs& batch, int64_t rows);

}  // namespace kerf::training
