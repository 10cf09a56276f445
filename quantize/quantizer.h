// Makes the programs that measure a model's activations and its layers' errors, and the quantized
// one.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "kerf/quantize/quantize.h"
#include "quantize/layers.h"
#include "quantize/rounding.h"

namespace kerf::quantize {

// The root of one sum of squares over another. A NaN counts as infinite.
double RelativeError(double error, double exact);

class Quantizer {
 public:
  // Throws Error if it has no layer to quantize.
  Quantizer(const onnx::Lowered& program, const QuantizeOptions& options);

  const std::vector<Layer>& layers() const { return layers_; }

  // Gives the extremes of what the layers read. Observe takes its outputs for one batch.
  onnx::Lowered WithExtremes() const;
  void Observe(std::span<const Array> extremes);

  // Chooses all codes and scales. Throws Error if an activation was not finite.
  void Round();
  double WeightsError(size_t layer) const { return plans_[layer].weights.error; }

  // For each layer, gives the sums of the squares of its exact results, of its errors, and of its
  // errors if each row of its input had a scale of its own.
  onnx::Lowered WithErrors() const;
  // From their totals, chooses the layers that get such scales, and returns all the layers' errors.
  std::vector<double> ChooseRowScales(std::span<const double> sums);
  onnx::Lowered Quantized(const std::vector<bool>& is_chosen) const;

 private:
  struct Plan {
    RoundedWeights weights;
    std::optional<Steps> steps;  // Of its input.
    std::vector<float> gains;
    bool scales_rows = false;  // In each call, and in place of the steps.
  };
  class Builder;

  bool RoundsInput(const Layer& layer) const {
    return layer.input && options_.weights_only.empty();
  }
  // Whether a convolution reads it, so that its codes are all that is stored.
  bool IsImage(ir::Value x) const;
  bool HasOwnRows(const Layer& layer) const {
    return RoundsInput(layer) && layer.is_dot() && !IsImage(Unmoved(layer.input));
  }
  std::vector<float> GainsFor(const Layer& dot, const Extremes& seen) const;

  const onnx::Lowered& program_;
  const QuantizeOptions options_;
  const std::vector<Layer> layers_;
  std::vector<Extremes> extremes_;  // For each layer.
  std::vector<Plan> plans_;
};

}  // namespace kerf::quantize
