// An object file as a library of any kind, with no tool or library of the target's.
#pragma once

#include <cstdint>
#include <string>

#include "codegen/platforms.h"
#include "codegen/weights_section.h"

namespace kerf::codegen {

struct Linked {
  Binary file;
  std::string import_library;  // A DLL's.
  int64_t loaded_bytes = 0;    // Of code and constants, with any weights.
};

// Throws Error.
Linked Link(std::string object, int64_t weights_section_bytes, const Platform& platform,
            LibraryKind kind, const std::string& file_name);

}  // namespace kerf::codegen
