// Keras 2's masks, spelled out wherever Keras 3's layers would treat them differently.
//
//   In Keras 2                                        So the graph gets
//   an RNN with an initial_state skips masked steps   the mask as an argument
//   a merge masks what any of its inputs masks        that mask, put on its result
//   Multiply, Maximum and Minimum ignore masks        inputs without them
//   MultiHeadAttention leaves its inputs their masks  copies of the inputs
//   Rescaling, Normalization and Identity drop masks  an input without one
//   TimeDistributed gives its layer's mask            that mask, put on its result
#pragma once

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

// Whether there is a Masking, or an Embedding with mask_zero, at any depth.
bool MakesMasks(const Config& config);

// Whether a Sequential of these layers must become a graph first.
bool HasMasksToRestate(const Config::List& layers);

// For an old model whose config is otherwise in Keras 3's form already.
void RestateMasks(Config& model);

}  // namespace kerf::formats
