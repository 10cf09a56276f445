// A whole model's config from any version of Keras, in the dialect of Keras 3's archives.
#pragma once

#include <string>

#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {

// The major version of Keras that wrote the config: by `version`, or by its form if that is empty.
// Keras 1 and 2 cannot always be told apart by form, and need not be.
int MajorVersion(const Config& model, const std::string& version);

// From Keras 1 or 2. Layers that hold weights keep their order, by which old files store them.
void UpgradeModel(Config& model, Warnings& warnings);

// Replaces the objects in which old files wrap tuples and arrays by lists and numbers.
void UnwrapValues(Config& config);

// Keras 3 leaves out the modules in an HDF5 file, though only they tell operations from layers.
void RestoreModules(Config& model);

}  // namespace kerf::formats
