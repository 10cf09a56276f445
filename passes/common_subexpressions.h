// Computes once what is computed twice. The first instruction's scope stands for both.
//
//   %0 = exp %x              %0 = exp %x
//   %1 = exp %x         =>   %1 = add %0, %0
//   %2 = add %0, %1
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> MergeCommonSubexpressions(const ir::Function& function);

// The bytes of all that decides an instruction's results but its regions, given a number for each
// operand.
std::string FingerprintOf(const ir::Instruction& instruction, const std::vector<int>& operands);

}  // namespace kerf::passes
