// numpy's files from memory. kerf/formats/array_file.h has them by name.
#pragma once

#include "kerf/formats/array_file.h"

namespace kerf::formats {

// The arrays may be views of `bytes`.
NamedArrays DecodeNpz(const Array& bytes);

}  // namespace kerf::formats
