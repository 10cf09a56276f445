// One old layer's arrays, converted so that they mean the same in Keras 3.
#pragma once

#include <vector>

#include "formats/keras/upgrade/layer_tree.h"
#include "kerf/base/array.h"

namespace kerf::formats {

struct WeightsOrigin {
  bool is_keras1 = false;
  bool is_theano = false;
};

// How many arrays a layer's learned weights are stored as, if `first` is the first of them.
// Keras 1 stores each gate of a recurrent cell apart.
size_t StoredCount(const LayerTree& layer, const Array& first);

// Undoes the layouts of Keras 1, Theano and cuDNN. Returns whether there was any. Arrays that fit
// no known layout are left for the layer to refuse.
bool Relayout(const LayerTree& layer, const WeightsOrigin& origin, std::vector<Array>& arrays);

// For old weights in a model that has Keras 3's hard_sigmoid: scales what feeds it, so that it
// gives what the old one did. An old config keeps its own function, and so needs none of this.
void AmplifyHardSigmoids(const LayerTree& layer, std::vector<Array>& arrays);
// The reverse: for weights that were made for Keras 3's, in a model that has the old one.
void AttenuateHardSigmoids(const LayerTree& layer, std::vector<Array>& arrays);

}  // namespace kerf::formats
