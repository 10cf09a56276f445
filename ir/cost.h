// How much arithmetic a program asks for.
#pragma once

#include <cstdint>

#include "ir/function.h"

namespace kerf::ir {

// The multiplications of its dots and convolutions, in bodies too, as the plain formulas have them:
// Winograd's convolution counts as the one that it stands for.
int64_t Multiplications(const Instruction& instruction);
// What is prepared ahead of a call is left out.
int64_t Multiplications(const Function& function);

}  // namespace kerf::ir
