// A .npy file that holds a pickled dict of arrays, as the members of model.weights.npz do.
#pragma once

#include <map>
#include <string>

#include "kerf/base/array.h"

namespace kerf::formats {

// The pickle is read as data: nothing that it names is looked up or called.
std::map<std::string, Array> DecodePickledArrays(const Array& bytes);

}  // namespace kerf::formats
