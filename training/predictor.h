// A model's prediction for one shape of batch, for serving.
#pragma once

#include <memory>
#include <span>

#include "kerf/graph/tensor.h"
#include "kerf/ir/api.h"
#include "kerf/training/model.h"

namespace kerf {

namespace graph {
class Program;
}

// It keeps the weights as they are when it is made, and only in the form that its kernels read, so
// dropping the model frees the originals. Copies and threads share it.
//
//   const Predictor predict(*LoadModel("resnet.keras"), TensorSpec{{1, 224, 224, 3}});
//   Array scores = predict(image).leaf();
class KERF_API Predictor {
 public:
  // The shapes include the batch axis. It compiles with the model's runtime options.
  Predictor(const Model& model, const TensorSpecs& inputs);

  const TensorSpecs& inputs() const;
  const TensorSpecs& outputs() const;

  // The arrays must have the shapes and types of inputs().
  Arrays operator()(const Arrays& x) const;

  // The same on the caller's memory: a dense array for each flattened input and output, of which no
  // output overlaps another array. It checks nothing, and once warm it allocates nothing.
  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  std::shared_ptr<const graph::Program> program_;
};

}  // namespace kerf
