// A program's prediction for shapes that are settled ahead, for serving.
#pragma once

#include <memory>
#include <span>

#include "kerf/base/api.h"
#include "kerf/tensor/program.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

namespace tensor {
class Compiled;
}

// It keeps the weights as they are when it is made, and only in the form that its kernels read, so
// dropping the model frees the originals. Copies and threads share it.
//
//   const Predictor predict(*LoadModel("resnet.keras"), TensorSpec{{1, 224, 224, 3}});
//   Array scores = predict(image).leaf();
class KERF_API Predictor {
 public:
  // The shapes include the batch axis, and are by default the program's own. A size may be UpTo a
  // bound. It compiles with the runtime options of the model or the Jit function.
  explicit Predictor(const Program& program, const TensorSpecs& inputs = {});

  // The same code, weights and arenas, for these among the shapes that its bounds allow.
  Predictor For(const TensorSpecs& inputs) const;

  // A size that is free, or depends on values, is kNone.
  const TensorSpecs& inputs() const;
  const TensorSpecs& outputs() const;

  // The arrays must have the types of inputs(), and shapes that it allows.
  Arrays operator()(const Arrays& x) const;

  // The same on the caller's memory, if all sizes are known: a dense array for each flattened input
  // and output, of which no output overlaps another array. It checks nothing, and once warm it
  // allocates nothing. A string among the outputs points into an input, or into the predictor.
  void Run(std::span<const void* const> inputs, std::span<void* const> outputs) const;

 private:
  std::shared_ptr<const tensor::Compiled> compiled_;
};

}  // namespace kerf
