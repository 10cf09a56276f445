// The class and the options of one Keras 1 or Keras 2 layer, in Keras 3's terms.
#pragma once

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

// What an old layer does that no option of Keras 3 says, and so falls to the graph round it.
struct Adaptations {
  bool time_major = false;
  bool causal = false;
  // It made floats of integers, which Keras 3's rounds back.
  bool takes_floats = false;
};

// Leaves alone a class that Keras never had, and any key that it does not know, which the layer
// will then refuse by name. Layers that this one wraps are not visited.
Adaptations UpgradeLayerOptions(Config& layer);

// Whether an activation is what that puts in place of an old hard_sigmoid.
bool IsOldHardSigmoid(const Config& activation);

}  // namespace kerf::formats
