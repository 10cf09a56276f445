// The class and the options of one Keras 1 or Keras 2 layer, in Keras 3's terms.
#pragma once

#include "formats/upgrade/serialized.h"

namespace kerf::formats {

// The old hard_sigmoid is Keras 3's of this many times its argument: 0.2x is 1.2x / 6.
inline constexpr double kHardSigmoidGain = 1.2;

// The options of a Rescaling by that.
inline Config Amplification() { return {{"scale", kHardSigmoidGain}, {"offset", 0.0}}; }

// What an old layer does that no option of Keras 3 says, and so falls to the graph round it.
struct Adaptations {
  bool time_major = false;
  bool causal = false;
  // Its input is to be multiplied by kHardSigmoidGain. A layer with weights has those scaled.
  bool amplified = false;
};

// Leaves alone a class that Keras never had, and any key that it does not know, which the layer
// will then refuse by name. Layers that this one wraps are not visited.
Adaptations UpgradeLayerOptions(Config& layer, Warnings& warnings);

}  // namespace kerf::formats
