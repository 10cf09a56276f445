// What a RandomCrop from a Keras 3 file does in inference.
#pragma once

#include "kerf/graph/layer.h"

namespace kerf::layers {

// Keras 3.15 declares the cropped size, but passes the image on whole. This has the loaded model's
// layers do so too, unless the rest of it cannot take that size: Keras then fails, and they crop
// and resize, as earlier versions did.
void SettleRandomCrops(Layer& model);

}  // namespace kerf::layers
