// An object file as a static or a shared library, with no tool of the system's. Both throw Error.
#pragma once

#include <string>
#include <string_view>

namespace kerf::codegen {

std::string MakeArchive(std::string_view object, const std::string& member_name);

// It depends on glibc's libc, libm and libpthread, which need not be here.
std::string MakeSharedLibrary(std::string_view object, const std::string& triple,
                              const std::string& soname);

}  // namespace kerf::codegen
