// Layers and models whose work is ordinary C++ on arrays, in the middle of a compiled program.
#pragma once

#include <functional>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf {

// What a dynamic layer overrides. The arrays that it is given are valid during that call only.
class KERF_API DynamicBody {
 public:
  virtual ~DynamicBody() = default;

 protected:
  // Sizes may be kNone. By default, the outputs are like the inputs.
  virtual TensorSpecs ComputeOutputSpec(const TensorSpecs& inputs) { return inputs; }

  // Runs each time that the program does. An exception becomes an Error from the program's call.
  virtual Arrays Forward(const Arrays& inputs, const std::vector<Array>& weights) = 0;

  // The gradient for each flattened input, and then for each weight. Without an override, it is an
  // Error to train through the layer.
  virtual std::vector<Array> Backward(const Arrays& inputs, const std::vector<Array>& weights,
                                      const Arrays& output_gradients);

  Tensors TraceAs(Layer& layer, const Tensors& inputs);
};

//   class Median : public Dynamic<Layer> { ... };
//   class Simulator : public Dynamic<Model> { ... };
template <typename Base = Layer>
class Dynamic : public Base, public DynamicBody {
 public:
  using Base::Base;

 protected:
  using Base::Call;
  Tensors Call(const Tensors& inputs) final { return TraceAs(*this, inputs); }
};

}  // namespace kerf
