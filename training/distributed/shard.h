// One rank's part of a batch, and how a step on that part comes to equal a step on the whole.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/whole_batch.h"
#include "kerf/tensor/variable.h"

namespace kerf::training {

struct Shard {
  static Shard Whole(int64_t batch_size) { return {0, batch_size, batch_size}; }
  static Shard OfThisRank(int64_t batch_size);

  int64_t first = 0;
  int64_t rows = 0;
  int64_t batch_size = 0;
  bool is_shared = false;
  // A rank that gets no sample borrows one, which counts for nothing.
  bool is_idle = false;

  bool operator==(const Shard&) const = default;
};

// While it exists, the step that this thread traces is one rank's.
//
// Each rank computes a loss whose mean over the ranks, weighted by their rows, is the loss of the
// whole batch. A mean over samples is one already, and the two Scale functions make the others so.
class ShardedStep : public graph::WholeBatch {
 public:
  explicit ShardedStep(const Shard& shard) : shard_(shard) {}

  Tensor Total(const Tensor& sum) const override;
  double Multiple() const override;

  // These change nothing outside such a step.

  // For a sum over the samples.
  static Tensor ScaleSum(const Tensor& sum);
  // For a count that such a sum is divided by, as of the steps that are not masked.
  static Tensor ScaleCount(const Tensor& count);
  // The weighted mean over the ranks. The gradients are those of a model's weights, in order: the
  // last are ready first, and travel while the backward pass makes the others.
  static std::vector<Tensor> AverageGradients(std::vector<Tensor> gradients);

  // Ends a step in which `totals` started from zero: they become `before` plus every rank's part.
  // Each of `statistics` becomes its weighted mean.
  void Combine(const std::vector<Variable>& totals, const std::vector<Tensor>& before,
               const std::vector<Variable>& statistics) const;

 private:
  double share() const;

  Shard shard_;
};

}  // namespace kerf::training
