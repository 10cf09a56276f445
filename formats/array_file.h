// Files of arrays: numpy's .npy and .npz; safetensors, in which pretrained weights are published;
// and IDX, in which MNIST and its kin are.
#pragma once

#include <map>
#include <string>

#include "kerf/base/api.h"
#include "kerf/base/array.h"

namespace kerf {

using NamedArrays = std::map<std::string, Array>;

// An array keeps the type that it has in the file, but for a long double, which becomes a float64.
// An Error names the file and the cause.
KERF_API Array LoadNpy(const std::string& path);
// Arrays of Python objects are left out.
KERF_API NamedArrays LoadNpz(const std::string& path);
KERF_API NamedArrays LoadSafetensors(const std::string& path);
// The file may be gzipped.
KERF_API Array LoadIdx(const std::string& path);

// An existing file is replaced only once its successor is complete. numpy has no bfloat16, which
// is written as float32.
KERF_API void SaveNpy(const std::string& path, const Array& array);
KERF_API void SaveNpz(const std::string& path, const NamedArrays& arrays);

}  // namespace kerf
