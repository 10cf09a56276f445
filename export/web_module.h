// The JavaScript module that goes with a WebAssembly library, and its types for TypeScript.
#pragma once

#include <string>

#include "export/header.h"

namespace kerf::aot {

// Names stay text, whatever they hold.
std::string WriteWebModule(const LibraryPlan& plan, const Interface& interface);
std::string WriteWebTypes(const LibraryPlan& plan, const Interface& interface);

// A custom section to end the library with. By that the module knows its own from another, which a
// browser's cache may give it.
std::string InterfaceSection(const LibraryPlan& plan, const Interface& interface);

}  // namespace kerf::aot
