// Finds out from the stack, and from debug information, which line of the user's is running.
#pragma once

#include <string>

namespace kerf::codegen {

// "main.cc:12", for the innermost caller that is neither Kerf nor the standard library. Empty
// unless that was compiled with -g.
std::string CallersLine();

}  // namespace kerf::codegen
