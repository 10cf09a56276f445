// Cuts arrays of samples into batches, and hands those to a compiled program without allocating.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kerf/graph/tensor.h"
#include "kerf/training/model.h"

namespace kerf::training {

// Throws an Error that names an array unless there are samples, and all arrays have as many.
int64_t CountSamples(const Samples& samples);

// Views of samples [begin, end).
Samples SliceSamples(const Samples& samples, int64_t begin, int64_t end);

class Batches {
 public:
  Batches(const Samples& samples, int64_t batch_size);

  int64_t count() const { return (samples_ + batch_size_ - 1) / batch_size_; }
  // Only the last batch may be short.
  int64_t SizeOf(int64_t batch) const {
    return std::min(batch_size_, samples_ - batch * batch_size_);
  }
  // A list of three: x, y and the sample weights.
  TensorSpecs SpecsOf(int64_t batch) const;

  // Deals the samples out anew. Equal seeds give equal orders.
  void Shuffle(uint64_t seed);

  // The batch's flattened arrays, valid until the next call. Unshuffled ones are not copied.
  std::span<const void* const> Get(int64_t batch);

 private:
  Arrays arrays_;
  std::vector<Array> sources_, buffers_;
  std::vector<const void*> pointers_;
  std::vector<int64_t> order_;  // Empty until shuffled.
  int64_t samples_;
  int64_t batch_size_;
};

}  // namespace kerf::training
