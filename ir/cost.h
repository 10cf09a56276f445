// How much work a program asks for.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/function.h"
#include "ir/machine.h"

namespace kerf::ir {

// The multiplications of its dots and convolutions, in regions too, as the plain formulas have
// them: Winograd's convolution counts as the one that it stands for.
int64_t Multiplications(const Instruction& instruction);
// What is prepared ahead of a call is left out.
int64_t Multiplications(const Function& function);

// What a kernel with that body reads and writes. A gather reads no more of its table than it makes.
int64_t BytesMoved(const Function& body);

// The work of a 3×3 conv, a winograd_conv or a 3×3 conv_kernel_grad by Winograd's method, counted
// in multiplications. Weights that are `fixed` are transformed ahead of the calls.
double WinogradWork(const Instruction& op, int64_t side, bool fixed, const Machine& machine);

struct WinogradChoice {
  int64_t side;  // Of a tile of the output.
  double share;  // Of the direct way's work.
};
// For a conv or a conv_kernel_grad. Nothing unless the method applies, and wins by its margin.
std::optional<WinogradChoice> CheapestWinograd(const Instruction& op, bool fixed,
                                               const Machine& machine);
bool WinogradApplies(const Instruction& op);

}  // namespace kerf::ir
