// The program that the flags name: a model's, or one in the IR's text.
#pragma once

#include <string>

#include "cli/open_model.h"
#include "kerf/tensor/program.h"

namespace kerf::cli {

// Whether it is a file that begins with "func", after any comments.
bool NamesIr(const std::string& path);

Program OpenProgram(const Flags& flags, const Purpose& purpose);

}  // namespace kerf::cli
