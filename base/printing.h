// An array as text, for people to read.
#pragma once

#include <iosfwd>
#include <string>

#include "kerf/base/api.h"
#include "kerf/base/array.h"

namespace kerf {

// As NumPy prints: nested brackets, and beyond 1,000 elements only the ends of each axis.
KERF_API std::string ToString(const Array& array);
KERF_API std::ostream& operator<<(std::ostream& stream, const Array& array);

}  // namespace kerf
