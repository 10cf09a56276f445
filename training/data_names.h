// A model's Schema to and from its file.
#pragma once

#include "formats/keras/keras_file.h"
#include "kerf/training/model.h"

namespace kerf::training {

void WriteNames(const Schema& names, formats::KerasFile& file);

// `model` was made from the file. Names for ends of it that `options` cut off are left out.
Schema ReadNames(const formats::KerasFile& file, const LoadOptions& options, const Model& model);

}  // namespace kerf::training
