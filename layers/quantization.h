// The weights and the arithmetic of a layer that Keras has quantized to int8 or int4.
#pragma once

#include <functional>
#include <string>

#include "kerf/graph/layer.h"

namespace kerf::layers {

// Codes of a matrix, and what they stand for. Those of 4 bits share bytes along `packed_axis`.
struct QuantizedMatrix {
  // Codes are divided by one scale for each place on the other axis, or else are in groups along
  // `summed_axis`, each with a zero point and a scale to multiply by.
  Variable codes, scale, zero, groups;
  Shape shape;
  int64_t summed_axis = 0, packed_axis = 1;
  bool is_packed = false;

  Tensor Dequantized() const;
  // The same for some rows alone, of one that sums along its rows.
  Tensor Dequantized(const std::function<Tensor(const Tensor&)>& rows_of) const;
};

// What a layer's dtype policy and its "quantization_config" say.
class Quantization {
 public:
  void Describe(OptionList& options, const Layer& layer);

  bool is_int4() const { return is_int4_; }
  // The matrix's shape as its codes, its scales and its zero points have it.
  Shape CodesShape(const QuantizedMatrix& matrix) const;
  Shape ScaleShape(const QuantizedMatrix& matrix) const;
  bool has_groups() const { return block_ > 0; }

  // Einsum(equation, {x, kernel}) / scale, with `x` rounded to int8 if the layer does that. Its
  // gradient for x is that of the unrounded product.
  Tensor Product(const std::string& equation, const Tensor& x, const Tensor& kernel,
                 const Tensor& scale = 1) const;
  // The same for a product with a matrix, or with its transpose.
  Tensor Product(const Tensor& x, const QuantizedMatrix& matrix) const;

 private:
  Config config_;
  bool is_int4_ = false, rounds_inputs_ = true;
  int64_t block_ = 0;
  double low_ = -127, high_ = 127, epsilon_ = 1e-7;
};

}  // namespace kerf::layers
