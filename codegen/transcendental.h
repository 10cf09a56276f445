// Functions of floats that no instruction computes.
#pragma once

#include <span>

#include "codegen/control_flow.h"
#include "ir/op.h"

namespace kerf::codegen {

// Vector code, for float32 and the functions that networks use. For the rest it calls, lane by
// lane, the function of libm that has the op's name.
llvm::Value* EmitTranscendental(Builder& builder, ir::Op op,
                                std::span<llvm::Value* const> operands);

}  // namespace kerf::codegen
