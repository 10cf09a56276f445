// How a layer that pools over the samples reaches those that other processes hold.
#pragma once

#include "kerf/tensor/tensor.h"

namespace kerf::graph {

// While one exists, the step that this thread traces sees a part of each batch.
class WholeBatch {
 public:
  // Null where the step sees all of it.
  static const WholeBatch* Current() { return current_; }

  WholeBatch() { current_ = this; }
  WholeBatch(const WholeBatch&) = delete;
  WholeBatch& operator=(const WholeBatch&) = delete;
  virtual ~WholeBatch() { current_ = nullptr; }

  // From a sum over this part's samples to the sum over all of them. It has a gradient.
  virtual Tensor Total(const Tensor& sum) const = 0;
  // How many times as many samples it has as this part.
  virtual double Multiple() const = 0;

 private:
  static inline thread_local const WholeBatch* current_ = nullptr;
};

}  // namespace kerf::graph
