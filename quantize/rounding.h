// Chooses the codes, the scales and the zero points for weights and for activations.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kerf/base/array.h"

namespace kerf::quantize {

struct RoundedWeights {
  Array codes, scales, zeros;
  double error = 0;  // As in QuantizeReport.
};

// From -127 to 127, with one scale for each place on the first or the last axis, and no zero
// points.
RoundedWeights ToInt8(const Array& weights, int64_t axis);

// From 0 to 15, for blocks along an axis of a matrix. The last block may be shorter.
RoundedWeights ToInt4(const Array& matrix, int64_t axis, int64_t block);

// What an activation has been seen to reach, in each channel.
struct Extremes {
  std::vector<float> least, most;

  void Add(std::span<const float> lower, std::span<const float> upper);
};

// For codes from 0 to 255, of which one stands for zero.
struct Steps {
  float scale;
  int32_t zero;
};
// Of the activation, once each channel is multiplied by its gain, if there are any.
Steps StepsFor(const Extremes& seen, std::span<const float> gains = {});

// A few channels of a transformer are far larger than the rest, and would take all the codes. These
// gains move half of that unevenness, on a logarithmic scale, into the weights, as SmoothQuant
// does. There are none if the channels are even enough.
std::vector<float> SmoothingGains(const Extremes& seen, std::span<const float> largest_weights);

}  // namespace kerf::quantize
