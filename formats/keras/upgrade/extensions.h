// How a file holds what Keras 3 has no words for.
//
// In memory, a meaning from before Keras 3.15 is an ordinary option whose name begins with
// "legacy_", and one from after it with "revised_". A file has these beside the object's "config",
// where Keras does not look. But an old meaning that changes predictions, and a loss that Keras
// would leave out, are written so that Keras refuses the file.
#pragma once

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

// An activation has no options, so Keras 3.16's sparsemax has a name of its own in memory.
inline constexpr char kRevisedSparsemax[] = "revised_sparsemax";
inline constexpr std::string_view kActivationOptions = "activation recurrent_activation";

void EncodeExtensions(Config& model);
void DecodeExtensions(Config& model);

// What Keras 3 would do otherwise, or refuse, given a model of this config.
Warnings FindLostMeanings(const Config& model);

}  // namespace kerf::formats
