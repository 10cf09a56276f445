// How a file holds what Keras 3 has no words for.
//
// In memory an old meaning is an ordinary option whose name begins with "legacy_". Where it bears
// on training alone, a file has it beside the object's "config", so Keras opens the file and trains
// by its own formulas. Whatever would change Keras's predictions or its loss is written so that
// Keras refuses the file.
#pragma once

#include "formats/upgrade/serialized.h"

namespace kerf::formats {

void EncodeExtensions(Config& model);
void DecodeExtensions(Config& model);

// What Keras 3 would do otherwise, or refuse, given a model of this config.
Warnings FindLostMeanings(const Config& model);

}  // namespace kerf::formats
