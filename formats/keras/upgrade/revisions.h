// What Keras has changed since 3.15, whose meanings are Kerf's defaults. A model keeps those of the
// release that wrote its file, since its weights were trained by them.
#pragma once

#include <string>

#include "kerf/base/config.h"

namespace kerf::formats {

// Gives the layers, calls, losses and metrics in the config the options that say so.
void MarkRevisions(Config& model, const std::string& keras_version);

// The same for objects that come from a live Keras, each with a "keras_version" beside its config.
Config WithOwnRevisions(Config objects);

}  // namespace kerf::formats
