// A layer's weights under the paths that Keras gives them in a file, such as "layers/dense/vars/0".
#pragma once

#include "formats/keras/keras_file.h"
#include "kerf/graph/network.h"

namespace kerf::graph {

// The arrays share the variables' memory, so they are for writing out at once.
formats::WeightMap ExportWeights(const Layer& root);

// Gives the variables the arrays, so that no initializer runs. Paths that belong to no layer, such
// as the optimizer's, are passed over. Throws an Error that lists every misfit, and then changes
// nothing.
void ImportWeights(const Layer& root, const formats::WeightMap& weights,
                   const LoadWeightsOptions& options = {});

// Imports a file's weights, and returns them with whatever else it holds.
formats::WeightMap LoadWeights(const Layer& root, const std::string& path,
                               const LoadWeightsOptions& options);

}  // namespace kerf::graph
