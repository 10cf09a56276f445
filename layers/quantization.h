// The arithmetic of a layer that Keras has quantized to int8.
#pragma once

#include <string>

#include "kerf/graph/layer.h"

namespace kerf::layers {

// A kernel of whole numbers, which stand for `values / scale`.
struct Int8Kernel {
  Tensor values;
  Tensor scale;  // It broadcasts against the product.
};

// What a layer's "quantization_config" says: whether and how inputs are rounded to int8 too.
class Quantization {
 public:
  void Describe(OptionList& options);

  // Einsum(equation, {x, kernel}), whose gradient for x is that of the unrounded product.
  Tensor Product(const std::string& equation, const Tensor& x, const Int8Kernel& kernel) const;

 private:
  Config config_;
  bool rounds_inputs_ = true;
  double low_ = -127, high_ = 127, epsilon_ = 1e-7;
};

}  // namespace kerf::layers
