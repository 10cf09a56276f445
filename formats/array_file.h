// Files of arrays: numpy's .npy and .npz, and IDX, in which MNIST and its kin are published.
#pragma once

#include <map>
#include <string>

#include "kerf/ir/api.h"
#include "kerf/ir/array.h"

namespace kerf {

using NamedArrays = std::map<std::string, Array>;

// Element types that Array lacks widen to the next one it has: float16 to float32, 8- and 16-bit
// integers to int32, and larger unsigned ones to int64. An Error names the file and the cause.
KERF_API Array LoadNpy(const std::string& path);
// Arrays of text or objects, such as the names of the classes, are left out.
KERF_API NamedArrays LoadNpz(const std::string& path);
// The file may be gzipped.
KERF_API Array LoadIdx(const std::string& path);

// An existing file is replaced only once its successor is complete.
KERF_API void SaveNpy(const std::string& path, const Array& array);
KERF_API void SaveNpz(const std::string& path, const NamedArrays& arrays);

}  // namespace kerf
