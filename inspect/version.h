// Which Kerf this is, and what it runs on.
#pragma once

#include <string>

#include "kerf/base/api.h"

// Of these headers. The packages take their version from here.
#define KERF_VERSION "0.2.0"

namespace kerf {

// Of the library, which may be a later one than the headers'.
KERF_API std::string Version();

// A few lines for a bug report: the version, the processor and the libraries.
KERF_API std::string DescribeSystem();

}  // namespace kerf
