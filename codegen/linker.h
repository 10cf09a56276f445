// An object file as a static or a shared library, with no tool of the system's. Both throw Error.
#pragma once

#include <string>
#include <string_view>

#include "codegen/weights_section.h"

namespace kerf::codegen {

Binary MakeArchive(std::string_view object, int64_t weights_bytes, const std::string& member_name);

// It depends on glibc's libc, libm and libpthread, which need not be here.
Binary MakeSharedLibrary(std::string_view object, const std::string& triple,
                         const std::string& soname);

}  // namespace kerf::codegen
