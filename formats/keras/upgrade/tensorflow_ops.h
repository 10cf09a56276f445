// Calls of TensorFlow in a Keras 2 graph, as operations of keras.ops.
#pragma once

#include <functional>
#include <string>

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

// A TFOpLambda, a SlicingOpLambda or a TensorFlowOpLayer.
bool IsTensorFlowOp(const Config& layer);

// Appends to `layers` what stands for `layer`, whose nodes are in Keras 3's form already. The last
// of them has its name. A call that cannot be translated becomes a layer of a class such as
// "tf.signal.fft", which can be replaced or cut off like any other that is unknown.
void TranslateTensorFlowOp(const Config& layer, const std::function<std::string()>& fresh_name,
                           Config::List& layers, Warnings& warnings);
bool IsUntranslated(const Config& layer);

}  // namespace kerf::formats
