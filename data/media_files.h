// Images and sounds as a model's samples, from one file or from a folder.
#pragma once

#include <string>
#include <vector>

#include "kerf/data/data_file.h"

namespace kerf::data {

// Throws Error if there are none.
std::vector<std::string> ImagesIn(const std::string& folder);
// Whether the folder has a WAV file at any depth, and no image comes before that.
bool HoldsSounds(const std::string& folder);

// A folder's targets are the names of its subfolders.
Reading ReadImages(const std::string& path, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema);
// As in Keras, each file is cut or padded to the input's length, or in training to the longest of
// its batch.
Reading ReadSounds(const std::string& folder, const DataFileOptions& options, bool with_targets,
                   const Ports& ports, Schema& schema);
// One clip follows another. The targets are the same clips of other sounds.
Reading ReadSound(const std::string& path, const DataFileOptions& options, bool with_targets,
                  const Ports& ports, Schema& schema);

}  // namespace kerf::data
