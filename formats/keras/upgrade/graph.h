// The nodes of a Keras 1 or Keras 2 Functional, and the layers that Keras 3 writes as several.
#pragma once

#include <vector>

#include "formats/keras/upgrade/layer_options.h"

namespace kerf::formats {

// The layers' own options have been upgraded, which gave `adaptations`, one for each.
void UpgradeGraph(Config& model_options, const std::vector<Adaptations>& adaptations,
                  Warnings& warnings);

}  // namespace kerf::formats
