// Checks that a config, once it is read again, gives what it was written from.
#pragma once

#include "kerf/graph/layer.h"

namespace kerf::graph {

// SerializeLayer, but it throws an Error that names any layer which would come back as another.
Config SerializeFaithfully(const Layer& root);

// For a module that lists no options: throws Error if its constructor was given some.
void RefuseUnsavedArguments(const Module& module);

}  // namespace kerf::graph
