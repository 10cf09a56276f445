// An old file's optimizer, losses and metrics, and the optimizer's state, as Keras 3 stores them.
#pragma once

#include "formats/keras/upgrade/serialized.h"
#include "formats/keras/upgrade/weights.h"

namespace kerf::formats {

// Rewrites the model's "compile_config", which may be a legacy file's "training_config".
void UpgradeCompileConfig(Config& model, const std::string& keras_version);

// Adds "optimizer/vars/..." to `weights`, or warns that the optimizer starts afresh.
void UpgradeOptimizerState(const Config& model, const StoredWeights& stored,
                           const ArrangedWeights& arranged, WeightMap& weights, Warnings& warnings);

}  // namespace kerf::formats
