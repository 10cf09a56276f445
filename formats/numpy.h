// numpy's files from memory. kerf/formats/array_file.h has them by name.
#pragma once

#include "kerf/formats/array_file.h"

namespace kerf::formats {

// The arrays may be views of `bytes`. Those that are not of real numbers are left out, and
// `unusable` gets the reason for each.
NamedArrays DecodeNpz(const Array& bytes, std::map<std::string, std::string>* unusable = nullptr);

}  // namespace kerf::formats
