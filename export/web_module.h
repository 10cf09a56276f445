// The JavaScript module that goes with a WebAssembly library, and its types for TypeScript.
#pragma once

#include <string>

#include "export/header.h"

namespace kerf::aot {

// Names stay text, whatever they hold.
std::string WriteWebModule(const LibraryPlan& plan, const Interface& interface);
std::string WriteWebTypes(const LibraryPlan& plan, const Interface& interface);

}  // namespace kerf::aot
