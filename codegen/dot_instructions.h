// The instructions that add several products of narrow elements to each lane of a sum.
#pragma once

#include <cstdint>

#include "codegen/control_flow.h"
#include "ir/machine.h"

namespace kerf::codegen {

// Each lane of `left` and of `right` is a word of so many elements, of types for which the machine
// has that many terms. The operands have one width, which may be any.
llvm::Value* EmitDot(Builder& builder, const ir::Machine& machine, int64_t terms, llvm::Value* left,
                     llvm::Value* right, llvm::Value* sum);

}  // namespace kerf::codegen
